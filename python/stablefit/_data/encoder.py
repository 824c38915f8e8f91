"""The one way from typed batches to the matrix that a solver walks.

`encode` stores one value for each input column: a number, or a label's code. Gaps are filled, and
categories spread into 0/1 columns, only as `matrix` reads each block back. Many levels stay codes.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from stablefit._backend.packed import Packed
from stablefit._data.columns import FLAG, Batch, Batches, Labels
from stablefit._data.comm import Comm
from stablefit._data.device import OnDevice
from stablefit._data.disk import Lazy, RowArray, Spool, walk
from stablefit._data.schema import MISSING_LEVEL, Category, Schema
from stablefit._utils.messages import option, warn
from stablefit._utils.types import Array

POLICIES = ("error", "drop", "fill")
NEGATIVE = "a negative weight"
_BLOCK_VALUES = 1 << 21
_MOST_CODES = 1 << 24  # float32 holds whole numbers up to here


class UnknownLevel(UserWarning):
    column: str
    level: str


@dataclass(frozen=True)
class Encoded:
    values: Array  # numbers, with NaN for a gap to fill, or positions in `levels`
    levels: dict[str, list[str]]  # of the columns that hold labels
    extras: dict[str, Array]  # the target and the existing weights, in the same form
    kept: Array | None = None  # which of the input's rows these are, if not all
    has_gaps: bool = False

    def target(self, name: str | None) -> RowArray | None:
        """One of the extras, with labels as text again."""
        if name is None or name not in self.levels:
            return self.extras.get(name or "")
        levels = np.array(self.levels[name], str)
        return Lazy(lambda codes: levels[codes.astype(np.intp)], self.extras[name])


def encode(
    source: Batches,
    features: Sequence[str],
    labelled: Mapping[str, bool],
    missing: str,
    *,
    extras: Sequence[str] = (),
    weight: str | None = None,
    na_values: Collection[str] = (),
    complete: Array | None = None,
) -> Encoded:
    """`labelled` says whether a column must be labels or must be numbers. Others go by type.

    `complete` marks the rows that lack nothing outside the source, such as their target.
    """
    plain = not (extras or na_values or any(labelled.values())) and complete is None
    if (
        plain
        and source.matrix is not None
        and features == source.names
        and _is_finite(source.matrix)
    ):
        return Encoded(source.matrix, {}, {})
    coder = _Coder(labelled, missing, na_values, weight)
    spools = {name: Spool(source.on_disk) for name in extras}
    values = Spool(source.on_disk, len(features), most_rows=source.most_rows)
    kept = Spool(source.on_disk)
    dropped = False
    for batch in source.batches([*features, *extras]):
        keep = np.ones(batch.n_rows, bool)
        if complete is not None:
            keep &= complete[len(kept) : len(kept) + len(keep)]
        columns = [coder.read(batch, name, keep, name != weight) for name in features]
        others = [coder.read(batch, name, keep, fillable=False) for name in extras]
        types = {c.dtype for n, c in zip(features, columns, strict=True) if n not in coder.codes}
        single = np.result_type(FLAG, *types) == np.float32
        rows = slice(None) if keep.all() else keep
        dropped |= rows is keep
        values.append_columns([c[rows] for c in columns], np.float32 if single else np.float64)
        for spool, column in zip(spools.values(), others, strict=True):
            spool.append(column[rows].astype(np.float64))
        if missing == "drop" or complete is not None:  # otherwise every row stays
            kept.append(keep)
    levels = {name: list(codes) for name, codes in coder.codes.items()}
    finished, mask = {name: spool.finish() for name, spool in spools.items()}, kept.finish()
    return Encoded(values.finish(), levels, finished, mask if dropped else None, coder.has_gaps)


def _is_finite(matrix: Array | Packed | OnDevice) -> bool:
    if isinstance(matrix, Packed | OnDevice):
        return matrix.is_finite()
    blocks = walk(matrix, step=(1 << 18) // matrix.shape[1])
    return all(np.isfinite(block).all() for (block,) in blocks)


class _Coder:
    """Turns a batch's column into floats. Labels are numbered as they first come."""

    def __init__(
        self,
        labelled: Mapping[str, bool],
        missing: str,
        na_values: Collection[str],
        weight: str | None,
    ) -> None:
        self._labelled, self._missing, self._weight = labelled, missing, weight
        self._na_labels, self._na_numbers = {None, *na_values}, []
        for text in na_values:
            with suppress(ValueError):
                self._na_numbers.append(float(text))
        self.codes: dict[str, dict[str, int]] = {n: {} for n in labelled if labelled[n]}
        self.has_gaps = False

    def read(self, batch: Batch, name: str, keep: Array, fillable: bool) -> Array:
        """Also clears `keep` in the rows to drop."""
        column = batch.column(name, self._labelled.get(name, False))
        fills, what = fillable and self._missing == "fill", "NaN"
        if isinstance(column, Labels):
            column, what = self._numbered(name, column, fills), "a missing value (NaN)"
        else:
            for code in self._na_numbers:
                with np.errstate(over="ignore"):
                    column = np.where(column == code, np.nan, column)
        if name == self._weight and (column < 0).any():
            raise ValueError(batch.fault(name, int((column < 0).argmax()), NEGATIVE))
        if np.isfinite(column).all():
            return column
        if np.isinf(column).any():
            raise ValueError(batch.fault(name, int(np.isinf(column).argmax()), "infinity"))
        if self._missing == "drop":
            keep &= ~np.isnan(column)
        elif not fills:
            cures = f"{option('missing', 'drop')} to leave such rows out of the fit"
            if fillable:
                cures += f", {option('missing', 'fill')} to fill the gaps"
            fault = batch.fault(name, int(np.isnan(column).argmax()), what)
            raise ValueError(f"{fault} Use {cures}, or leave the column out.")
        self.has_gaps |= fills
        return column

    def _numbered(self, name: str, labels: Labels, fills: bool) -> Array:
        if not self._labelled.get(name, True):
            raise ValueError(f"Column {name!r} holds labels, but was numeric in training.")
        codes, gap = self.codes.setdefault(name, {}), MISSING_LEVEL if fills else None
        levels = (gap if level in self._na_labels else level for level in labels.levels)
        numbers = [np.nan if v is None else codes.setdefault(v, len(codes)) for v in levels]
        if len(codes) > _MOST_CODES:
            raise ValueError(f"Column {name!r} has over {_MOST_CODES:,} different labels.")
        return np.array(numbers, np.float32)[labels.codes]


def learn_schema(
    encoded: Encoded, columns: list[str], weights: RowArray | None, missing: str, comm: Comm
) -> Schema:
    """The levels that have weight and their shares, and the means if there may be gaps to fill."""
    fills = missing != "error"
    tallies = comm.each(_tally, encoded, columns, weights, fills)
    shards = [masses for masses, _ in tallies if masses is not None]
    if not shards:
        raise ValueError("The input has no rows, or none without a missing value.")
    schema = Schema(columns, [_category(name, shards) for name in columns])
    schema.check_width()
    if not fills:
        return schema
    total, mass = np.sum([sums for _, sums in tallies], axis=0)
    means = (total / np.where(mass > 0, mass, 1))[schema.sources]
    return Schema(columns, schema.categories, means=means)


def _tally(
    encoded: Encoded, columns: list[str], weights: RowArray | None, fills: bool
) -> tuple[dict[str, dict[str, Any]] | None, Array]:
    """A shard's weight in each level, unless it is empty, and each column's sum and weight."""
    masses = {n: np.zeros(len(encoded.levels[n])) for n in columns if n in encoded.levels}
    sums = np.zeros((2, len(columns)))
    blocks = walk(encoded.values, weights, step=_BLOCK_VALUES // len(columns))
    for block, part in blocks if masses or fills else ():
        for name, column in zip(columns, np.asarray(block).T, strict=True):
            if name in masses:
                masses[name] += np.bincount(column.astype(np.intp), part, len(masses[name]))
        if fills:
            share = np.ones(len(block)) if part is None else part
            sums += [share @ np.nan_to_num(block), share @ ~np.isnan(block)]
    own = {name: dict(zip(encoded.levels[name], masses[name], strict=True)) for name in masses}
    return own if len(encoded.values) else None, sums


def _category(name: str, shards: list[dict[str, dict[str, float]]]) -> Category | None:
    if not any(name in shard for shard in shards):
        return None
    masses: Counter[str] = Counter()
    for shard in shards:
        if name not in shard:
            raise ValueError(f"Column {name!r} holds numbers on one rank and labels on another.")
        masses.update(shard[name])
    return Category.of(masses)


def matrix(
    encoded: Encoded,
    features: Sequence[str],
    schema: Schema,
    *,
    on_disk: bool,
    new: Batches | None = None,
) -> RowArray:
    """The rows as `schema` lays them out. A level that it lacks is the average level.

    `new` is their source, if they are not the training rows.
    """
    if not (encoded.has_gaps or any(schema.categories)):
        return encoded.values
    if encoded.has_gaps and schema.means is None:
        raise ValueError(f"To fill gaps in new rows, fit again with {option('missing', 'fill')}.")
    loose = new is not None and (new.parsed or bool(schema.reading and schema.reading.parsed))
    positions = {
        j: _positions(name, encoded.levels.get(name, []), category, loose, new is not None)
        for j, (name, category) in enumerate(zip(features, schema.categories, strict=True))
        if category
    }
    lazy = Lazy(partial(_spread, schema, positions), encoded.values)
    return lazy.if_large() if on_disk else lazy[:]


def _positions(name: str, labels: list[str], category: Category, loose: bool, new: bool) -> Array:
    """Each label's place among the levels, or -1."""
    known = {level: i for i, level in enumerate(category.levels)}
    if loose:
        alike = {_as_text_loses(level): i for level, i in known.items()}
        known = {v: alike[key] for v in labels if (key := _as_text_loses(v)) in alike} | known
    if new and (unknown := [v for v in labels if v not in known and v != MISSING_LEVEL]):
        warning = UnknownLevel(
            f"Column {name!r} has {len(unknown):,} level(s) with no training rows, such as "
            f"{min(unknown)!r}. They are treated as an average of the known levels."
        )
        warning.column, warning.level = name, min(unknown)
        warn(warning)
    return np.array([known.get(label, -1) for label in labels], np.intp)


def _as_text_loses(label: str) -> str:
    """The label without what a text file does not keep: padding, 1 or 1.0, and True or TRUE."""
    label = re.sub(r"(?<=\d)\.0+$", "", label.strip())
    return label.lower() if label.lower() in ("true", "false") else label


def _spread(schema: Schema, positions: dict[int, Array], block: Array) -> Array | Packed:
    starts, dense = np.searchsorted(schema.sources, np.arange(block.shape[1])), schema.dense_columns
    out, place = np.zeros((len(block), dense.sum()), block.dtype, order="F"), np.cumsum(dense) - 1
    stored = []
    for j, (category, start) in enumerate(zip(schema.categories, starts, strict=True)):
        if category is None:
            out[:, place[start]] = block[:, j]
            if schema.means is not None:
                out[np.isnan(block[:, j]), place[start]] = schema.means[start]
            continue
        level, shares = positions[j][block[:, j].astype(np.intp)], category.shares
        known, unknown = np.flatnonzero(level >= 0), np.flatnonzero(level < 0)
        if dense[start : start + len(shares)].all():
            out[known, place[start] + level[known]] = 1
            out[unknown, place[start] : place[start] + len(shares)] = shares
            continue
        rows = np.r_[known, unknown.repeat(len(shares))]
        columns = start + np.r_[level[known], np.tile(np.arange(len(shares)), len(unknown))]
        values, at = np.r_[np.ones(len(known)), np.tile(shares, len(unknown))], dense[columns]
        out[rows[at], place[columns[at]]] = values[at]
        stored.append((values[~at].astype(block.dtype), rows[~at], columns[~at]))
    if dense.all():
        return out
    values, rows, columns = map(np.concatenate, zip(*stored, strict=True))
    rest = csr_array((values, (rows, columns.astype(np.int32))), (len(block), len(dense)))
    return Packed(out, np.flatnonzero(dense), rest)
