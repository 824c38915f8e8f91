"""What a weigher takes as `y`, and how it is read."""

from collections.abc import Callable
from dataclasses import dataclass

from stablefit._data.vectors import target_column
from stablefit._utils.types import Estimator, VectorLike


def _no_labels(y: VectorLike) -> list[object]:
    return []


@dataclass(frozen=True, kw_only=True)
class YRole:
    """Attributes
    ----------
    is_used : bool
        If not, `y` is ignored. A Stream's column of that name is still no feature.
    is_needed_to_weigh : bool
        Whether new rows need their `y` too, as they do a treatment.
    can_be_a_column : bool
        Whether `y` can be one column of a file, so that the weigher can read files.
    read : function of the estimator, `y` and the number of rows
        Checks a `y` in memory, and returns its values.
    labels : function of `y`
        What its container says beyond the values, such as the order of its levels.
    """

    is_used: bool = True
    is_needed_to_weigh: bool = False
    can_be_a_column: bool = True
    read: Callable[[Estimator, VectorLike, int], VectorLike] = target_column
    labels: Callable[[VectorLike], list[object]] = _no_labels


IGNORED = YRole(is_used=False)
