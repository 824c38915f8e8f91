"""The vectors beside a table in memory: the target, existing weights and environments."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from stablefit._data.device import to_host
from stablefit._utils.types import Array, Estimator, VectorLike
from stablefit._utils.validation import (
    as_vector,
    check_choice,
    check_finite,
    is_missing,
    label_codes,
    looks_like_classes,
    unmasked,
)

MAX_ENVIRONMENTS = 256
MAX_CLASSES = 1024
_MAX_INDICATORS = 256


def plain_vector(vector: VectorLike) -> VectorLike:
    """In the host's memory, and with a missing value wherever a mask hides one."""
    return unmasked(to_host(vector))


def to_score(vector: VectorLike, name: str) -> VectorLike:
    """For scikit-learn's metrics, which can read neither a GPU's memory nor a mask."""
    if np.ma.is_masked(vector):
        raise ValueError(
            f"{name} has masked entries, which cannot be scored. Leave their rows out."
        )
    return to_host(vector)


def complete_rows(vectors: Sequence[VectorLike], n_rows: int) -> Array | None:
    """The rows in which no vector has a missing value, or None if that is all of them."""
    complete = np.ones(n_rows, bool)
    for vector in vectors:
        if vector is not None and not is_tables(vector) and len(np.atleast_1d(vector)) == n_rows:
            complete &= ~is_missing(np.asarray(unmasked(vector))).reshape(n_rows, -1).any(axis=1)
    return None if complete.all() else complete


def is_tables(value: VectorLike) -> bool:
    """Whether it is a list of tables, as DVD's environments may be."""
    return isinstance(value, list | tuple) and len(value) > 0 and np.ndim(value[0]) == 2


def rows_of(vector: VectorLike, kept: Array | None, name: str) -> VectorLike:
    """Its values for the rows that were kept."""
    if kept is None or vector is None or is_tables(vector):
        return vector
    values = np.atleast_1d(unmasked(vector))
    if len(values) != len(kept):
        raise ValueError(f"{name} has {len(values)} rows, but X has {len(kept)}.")
    # Missing values may have turned flags or numbers into objects.
    return np.array(values[kept].tolist()) if values.dtype == object else values[kept]


def whole_counts(sample_weight: VectorLike, kept: Array | None) -> Array | None:
    """The kept rows' weights if they are whole numbers, and so count rows."""
    if sample_weight is None:
        return None
    given = np.asarray(rows_of(sample_weight, kept, "sample_weight"), dtype=np.float64)
    return given if np.all(given % 1 == 0) else None


def row_count(sample_weight: VectorLike, kept: Array | None, n_rows: int) -> float:
    """How many rows a test may assume: the weights' sum if they are counts, or else their ESS."""
    if sample_weight is None:
        return n_rows
    if (counts := whole_counts(sample_weight, kept)) is not None:
        return float(counts.sum())
    given = np.asarray(rows_of(sample_weight, kept, "sample_weight"), dtype=np.float64)
    relative = given / given.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())


def target_column(estimator: Estimator, y: VectorLike, n_rows: int) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    column = column_or_1d(unmasked(y), warn=True)
    if len(column) != n_rows:
        raise ValueError(f"y has {len(column)} rows, but X has {n_rows}.")
    return column


def read_values(column: Array) -> Array:
    values = as_vector(column, len(column), "y")
    check_finite(values, name="y")
    return values


def read_classes(column: Array, sample_weight: Array | None) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    classes, codes = label_codes(column, "y")
    if classes.dtype.kind != "f" or np.all(classes % 1 == 0):  # or scikit-learn says it better
        check_classes(len(classes))
    check_classification_targets(classes[codes])
    if np.count_nonzero(np.bincount(codes, sample_weight)) < 2:
        raise ValueError("y has only one class among the rows with weight; it needs two.")
    return classes, codes


def indicators(codes: Array, present: Array) -> Array:
    """A column of flags for each class, or of two for the second alone."""
    check_classes(len(present), _MAX_INDICATORS)
    return codes[:, None] == present[int(len(present) == 2) :]


def read_targets(column: Array, task: str, sample_weight: Array | None) -> Array:
    """The target as one column of floats, or as `indicators`."""
    check_choice(task, "task", ["auto", "regression", "classification"])
    if task != "regression":
        levels, codes = label_codes(column, "y")
        present = np.flatnonzero(np.bincount(codes, sample_weight))
        if task == "classification" or looks_like_classes(levels[present]):
            return indicators(codes, present)
    return read_values(column)[:, None]


def check_classes(count: int, limit: int = MAX_CLASSES, exact: bool = True) -> None:
    if count > limit:
        amount = f"{count:,}" if exact else f"over {limit:,}"
        raise ValueError(
            f"y has {amount} classes; the limit is {limit:,}. If it holds quantities, pass them as "
            "numbers and not as classes. Otherwise merge the rare ones."
        )


def read_environments(
    values: VectorLike, kept: Array | None, n_rows: int, sample_weight: Array | None, least: int = 2
) -> tuple[Array, Array]:
    """The environments' sorted labels, and each row's position among them."""
    labels, codes = label_codes(rows_of(values, kept, "environments"), "environments")
    if len(codes) != n_rows:
        raise ValueError(f"environments has {len(codes)} rows, but X has {n_rows}.")
    count = np.count_nonzero(np.bincount(codes, sample_weight))
    if not least <= count <= MAX_ENVIRONMENTS:
        raise ValueError(
            f"environments must have from {least} to {MAX_ENVIRONMENTS} labels with weight; "
            f"got {count:,}."
        )
    return labels, codes
