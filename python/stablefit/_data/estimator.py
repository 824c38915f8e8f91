"""What every weigher and estimator has, whatever its method."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

_Fit = TypeVar("_Fit", bound=Callable[..., object])


class TableEstimator(BaseEstimator):
    missing = "error"  # for pickles of the first release, which had no such option
    _takes_packed = False  # sparse matrices, and categories that stay codes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = self._takes_packed
        return tags


def all_or_nothing(fit: _Fit) -> _Fit:
    """A fit that fails, or is interrupted, leaves the estimator as it was."""

    @wraps(fit)
    def guarded(self: object, *arguments: object, **options: object) -> object:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(_Fit, guarded)
