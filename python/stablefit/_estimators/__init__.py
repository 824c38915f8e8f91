"""Predictive models, as scikit-learn estimators."""
