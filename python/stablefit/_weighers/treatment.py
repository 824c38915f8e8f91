"""A vector of labels or numbers beside the rows, read in blocks and in every shard."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np

from stablefit._backend.side_by_side import beside
from stablefit._data.columns import label_text
from stablefit._data.disk import Lazy, RowArray, row_blocks
from stablefit._data.rows import Rows
from stablefit._utils.messages import some
from stablefit._utils.types import Array, VectorLike
from stablefit._utils.validation import as_vector, check_finite, label_codes


def distinct(column: VectorLike, rows: Rows, most: int, name: str) -> Array:
    """The sorted values of the rows that have weight: all of them, or else more than `most`."""
    shards = rows.collect(_distinct_in_shard, column, most, name)
    return np.unique(np.concatenate([found for found in shards if found is not None]))


def _distinct_in_shard(shard: Rows, column: VectorLike, most: int, name: str) -> Array | None:
    found = None
    for block, sample_weight in row_blocks(column, shard.sample_weight, step=1 << 16):
        levels, codes = label_codes(block, name)
        present = levels if sample_weight is None else levels[np.bincount(codes, sample_weight) > 0]
        found = (present if found is None else np.union1d(found, present))[: most + 1]
        if len(found) > most:
            break
    return found


def declared_order(y: VectorLike) -> list[object]:
    """The levels of an ordered categorical of pandas, polars or Arrow. Empty for anything else."""
    dtype = getattr(y, "dtype", None)
    if dtype is not None and (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
        return list(dtype.categories)
    arrow = sys.modules.get("pyarrow")  # y can be one of its arrays only if it has been imported
    if arrow and isinstance(y, arrow.ChunkedArray) and arrow.types.is_dictionary(y.type):
        y = y.combine_chunks()
    if arrow and isinstance(y, arrow.DictionaryArray) and y.type.ordered:
        return list(y.dictionary.to_pylist())
    return []


def in_order(classes: Array, order: list[object], reference: object) -> Array:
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


def encode_labels(column: VectorLike, rows: Rows, classes: Array | None) -> Array:
    """Each row's position among the classes or, without classes, its number."""

    def convert(start: int, block: Array, sample_weight: Array | None) -> Array:
        if classes is None:
            values = as_vector(block, len(block), "y")
            check_finite(values, name="y")
            return values
        levels, codes = label_codes(block, "y")
        known = {label: i for i, label in enumerate(classes.tolist())}
        places = np.array([known.get(label, -1) for label in levels.tolist()], np.float64)
        positions = places[codes]
        if places.min() >= 0:
            return positions
        unknown = (positions < 0) & (True if sample_weight is None else sample_weight > 0)
        if unknown.any():
            row = int(unknown.argmax())
            raise ValueError(
                f"y has a class in row {start + row} that fit did not see: {block[row]}."
            )
        return positions.clip(0)

    def encode_shard(shard: Rows, own: VectorLike) -> Array:
        blocks = enumerate(row_blocks(own, shard.sample_weight, step=shard.step))
        return shard.join(convert(i * shard.step, *block) for i, block in blocks)

    return rows.map(encode_shard, column)


def with_treatment(rows: Rows, dose: Array, classes: Array | None) -> Rows:
    """The treatment in front of the rows: its value, one indicator for two classes, or one each."""

    def widen(shard: Rows, own: Array) -> RowArray:
        return Lazy(partial(_beside, classes), own, shard.X).if_large()

    return replace(rows, X=rows.map(widen, dose))


def _beside(classes: Array | None, dose: Array, X: Array) -> Array:
    if classes is None:
        return beside(dose[:, None], X)
    if len(classes) == 2:
        return beside(dose[:, None].astype(X.dtype, copy=False), X)
    return beside((dose == np.arange(len(classes))[:, None]).T, X)
