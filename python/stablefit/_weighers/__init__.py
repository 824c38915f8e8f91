"""Weighers: estimators whose result is a weight for each row."""
