"""A vector of labels or numbers beside the rows, read in blocks and on all ranks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stablefit._backend.packed import side_by_side
from stablefit._data.columns import label_text
from stablefit._data.disk import Lazy, walk
from stablefit._data.rows import Rows
from stablefit._utils.messages import some
from stablefit._utils.types import Array
from stablefit._utils.validation import as_vector, check_finite, label_codes


def distinct(column: Any, rows: Rows, most: int, name: str) -> Array:
    """The sorted values of the rows that have weight: all of them, or else more than `most`."""

    def own() -> list[Array]:
        found: list[Array] = []
        for part, sample_weight in walk(column, rows.sample_weight):
            levels, codes = label_codes(part, name)
            present = levels[np.bincount(codes, sample_weight) > 0]
            found = [np.unique(np.concatenate([*found, present]))[: most + 1]]
            if len(found[0]) > most:
                break
        return found

    return np.unique(np.concatenate([part for shard in rows.comm.each(own) for part in shard]))


def declared_order(y: Any) -> list[Any]:
    """The levels of an ordered categorical of pandas, polars or Arrow. Empty for anything else."""
    dtype = getattr(y, "dtype", None)
    if dtype is not None and (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
        return list(dtype.categories)
    if getattr(getattr(y, "type", None), "ordered", False):
        return list((y.combine_chunks() if hasattr(y, "chunks") else y).dictionary.to_pylist())
    return []


def in_order(classes: Array, order: list[Any], reference: Any) -> Array:
    """The reference first, and the others in their declared order, or else as they are."""
    labels, places = classes.tolist(), {label_text(label): i for i, label in enumerate(order)}
    texts = [label_text(label) for label in labels]
    if reference is not None:
        # A file's true and false are read as numbers.
        names = [label_text(reference), {"true": "1", "false": "0"}.get(str(reference).lower())]
        same = [text for label, text in zip(labels, texts, strict=True) if label == reference]
        if not (same := same or [name for name in names if name in texts]):
            raise ValueError(f"reference is {reference!r}, but the classes are {some(labels, 8)}.")
        places[same[0]] = -1
    return classes[np.argsort([places.get(text, len(order)) for text in texts], kind="stable")]


def doses(column: Any, rows: Rows, classes: Array | None) -> Array:
    """Each row's value, or its position among the classes."""

    def convert(start: int, part: Array, sample_weight: Array | None) -> Array:
        if classes is None:
            values = as_vector(part, len(part), "y")
            check_finite(values, name="y")
            return values
        levels, codes = label_codes(part, "y")
        known = {label: i for i, label in enumerate(classes.tolist())}
        positions = np.array([known.get(label, -1) for label in levels.tolist()])[codes]
        unknown = (positions < 0) & (True if sample_weight is None else sample_weight > 0)
        if unknown.any():
            row = int(unknown.argmax())
            raise ValueError(
                f"y has a class in row {start + row} that fit did not see: {part[row]}."
            )
        return positions.clip(0)

    def own() -> Array:
        blocks = enumerate(walk(column, rows.sample_weight, step=rows.step))
        return rows.join(convert(i * rows.step, *block) for i, block in blocks)

    return rows.comm.per_row(own)


def with_treatment(rows: Rows, dose: Array, classes: Array | None) -> Rows:
    """The treatment in front of the rows: its value, one indicator for two classes, or one each."""
    return replace(rows, X=Lazy(partial(_beside, classes), dose, rows.X).if_large())


def _beside(classes: Array | None, dose: Array, X: Array) -> Array:
    if classes is None:
        return side_by_side(dose[:, None], X)
    return side_by_side(dose[:, None] == np.arange(int(len(classes) == 2), len(classes)), X)
