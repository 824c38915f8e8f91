"""The means that a mapping from columns to means or shares asks for."""

from numbers import Real
from typing import Any

import numpy as np

from stablefit._data.columns import label_text
from stablefit._data.schema import Category
from stablefit._utils.messages import find_columns
from stablefit._utils.types import Array
from stablefit._utils.validation import check_number
from stablefit._weighers.column_stats import ColumnStats

_ROUNDING = 0.011  # published shares may miss 1 by this much


def is_mapping(target: object) -> bool:
    """A dict, or a pandas Series."""
    return hasattr(target, "items") and getattr(target, "ndim", 1) == 1


def lacking(name: str, level: str) -> ValueError:
    return ValueError(
        f"The target has the level {level!r} in column {name!r}, and the sample has no such row, "
        "so no weights can match it. Merge it with another level, or take it out of the target."
    )


def asked_means(target: Any, stats: ColumnStats) -> Array:
    """For each column of the matrix, with NaN where nothing is asked."""
    schema, means = stats.schema, np.full(len(stats.schema.sources), np.nan)
    if len(target) == 0:
        raise ValueError("target is empty.")
    for key, value in target.items():
        by_position = str(key) not in schema.columns and f"x{key}" in schema.columns
        (name,) = find_columns([f"x{key}" if by_position else str(key)], schema.columns, "target")
        own = schema.sources == (j := schema.columns.index(name))
        if category := schema.categories[j]:
            means[own] = _shares(name, value, category)
        elif is_mapping(value):
            levels = np.unique(stats.ranks.knots[own]).tolist()
            if len(levels) > 2:
                raise ValueError(
                    f"Column {name!r} is numeric: give its mean, or make it a category."
                )
            flags = {int(k) if isinstance(k, bool | np.bool_) else k: v for k, v in value.items()}
            shares = _shares(name, flags, Category([str(label_text(v)) for v in levels], means[:0]))
            means[own] = np.where(np.isnan(shares), 1 - np.nansum(shares), shares) @ levels
        else:
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise ValueError(
                    f"The target's mean of {name!r} must be a finite number; got {value!r}."
                )
            means[own] = value
    return means


def _shares(name: str, given: Any, category: Category) -> Array:
    if not is_mapping(given):
        raise ValueError(
            f"Column {name!r} is a category: give a mapping from its levels to shares."
        )
    shares = np.full(len(category.levels), np.nan)
    for key, share in given.items():
        check_number(share, f"The target's share of {key!r} in {name!r}", 0, 1)
        if (level := str(label_text(key))) in category.levels:
            shares[category.levels.index(level)] = share
        elif share > 0:
            raise lacking(name, level)
    total = np.nansum(shares)
    if np.isnan(shares).any() and total < 1 - 1e-9:
        return shares
    if abs(total - 1) > _ROUNDING:
        raise ValueError(f"The target's shares of {name!r} add up to {total:.3g}, not to 1.")
    return np.nan_to_num(shares) / total
