"""The one class of `stablefit.exceptions` that needs scikit-learn."""

import sklearn.exceptions

from stablefit._utils.warning_classes import StablefitWarning


class ConvergenceWarning(StablefitWarning, sklearn.exceptions.ConvergenceWarning):
    """A solver stopped before it reached its tolerance.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     weigher = sf.Decorrelator(max_iter=2).fit(X)
    >>> caught[0].category.__name__
    'ConvergenceWarning'
    """
