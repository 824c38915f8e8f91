"""The one class of `stablefit.exceptions` that needs scikit-learn."""

import sklearn.exceptions

from stablefit._utils.warning_classes import StablefitWarning


class ConvergenceWarning(StablefitWarning, sklearn.exceptions.ConvergenceWarning):
    """A solver stopped before it reached its tolerance."""
