"""The one way from typed batches to the matrix that a solver reads.

`encode` stores one value for each input column: a number, or a label's code. Missing values are
filled, and categories spread into 0/1 columns, only as `matrix` reads each block back. A category
with many levels stays as codes.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._data.columns import FLAG, Batch, Batches, Labels
from stablefit._data.device import OnDevice
from stablefit._data.disk import Lazy, RowArray, Spool, row_blocks
from stablefit._data.schema import MISSING_LEVEL, Category, MissingCounts, Schema
from stablefit._utils.messages import counted, option, warn
from stablefit._utils.types import Array
from stablefit._utils.warning_classes import UnseenLevelWarning

POLICIES = ("error", "drop", "fill")
NEGATIVE = "a negative weight"
_BLOCK_VALUES = 1 << 21
_MOST_CODES = 1 << 24  # float32 holds whole numbers up to here


@dataclass(frozen=True)
class Encoded:
    values: Array  # numbers, with NaN for a value to fill, or positions in `levels`
    levels: dict[str, list[str]]  # of the columns that hold labels
    extras: dict[str, Array]  # the target and the existing weights, in the same form
    kept: Array | None = None  # which of the input's rows these are, if not all
    has_missing: bool = False  # whether any were filled
    n_missing: Mapping[str, int] = field(default_factory=dict)  # by column, dropped or filled
    carried: Mapping[str, Array] = field(default_factory=dict)  # further values for these rows

    def missing_counts(self, columns: Sequence[str]) -> MissingCounts:
        n_rows = len(self.values if self.kept is None else self.kept)
        by_column = np.array([self.n_missing.get(name, 0) for name in columns])
        return MissingCounts(n_rows, n_rows - len(self.values), by_column)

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
    unmatched: Collection[int] = (),
) -> Encoded:
    """`labelled` says whether a column must be labels or must be numbers. Others go by type.

    `complete` marks the rows that lack nothing outside the source, such as their target.
    `unmatched` are the positions of features that "drop" fills, since no weight depends on them.
    """
    plain = not (extras or na_values or any(labelled.values())) and complete is None
    if (
        plain
        and source.matrix is not None
        and features == source.names
        and _is_finite(source.matrix)
    ):
        return Encoded(source.matrix, {}, {})
    spared = {features[j] for j in unmatched if missing == "drop"}
    coder = _Coder(labelled, missing, na_values, weight, spared)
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
    return Encoded(
        values.finish(),
        levels,
        finished,
        mask if dropped else None,
        coder.has_missing,
        coder.n_missing,
    )


def _is_finite(matrix: Array | Packed | OnDevice) -> bool:
    if isinstance(matrix, Packed | OnDevice):
        return matrix.is_finite()
    for (block,) in row_blocks(matrix, step=(1 << 18) // matrix.shape[1]):
        in_memory_order = block.T if block.strides[0] < block.strides[1] else block
        if not all(map(math.isfinite, _native.extremes(in_memory_order))):
            return False
    return True


class _Coder:
    """Turns a batch's column into floats. Labels are numbered as they first come."""

    def __init__(
        self,
        labelled: Mapping[str, bool],
        missing: str,
        na_values: Collection[str],
        weight: str | None,
        spared: Collection[str],
    ) -> None:
        self._labelled, self._missing, self._weight = labelled, missing, weight
        self._spared = spared
        self._na_labels, self._na_numbers = {None, *na_values}, []
        for text in na_values:
            with suppress(ValueError):
                self._na_numbers.append(float(text))
        self.codes: dict[str, dict[str, int]] = {n: {} for n in labelled if labelled[n]}
        self.has_missing = False
        self.n_missing: Counter[str] = Counter()

    def read(self, batch: Batch, name: str, keep: Array, fillable: bool) -> Array:
        """Also clears `keep` in the rows to drop."""
        column = batch.column(name, self._labelled.get(name, False))
        fills, what = fillable and (self._missing == "fill" or name in self._spared), "NaN"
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
        if self._missing == "drop" and not fills:
            keep &= ~np.isnan(column)
        elif not fills:
            remedies = f"{option('missing', 'drop')} to leave such rows out of the fit"
            if fillable:
                remedies += f", {option('missing', 'fill')} to fill the missing values"
            fault = batch.fault(name, int(np.isnan(column).argmax()), what)
            raise ValueError(f"{fault} Use {remedies}, or leave the column out.")
        self.has_missing |= fills
        self.n_missing[name] += int(np.isnan(column).sum())
        return column

    def _numbered(self, name: str, labels: Labels, fills: bool) -> Array:
        if not self._labelled.get(name, True):
            raise ValueError(f"Column {name!r} holds labels, but was numeric in training.")
        codes, filler = self.codes.setdefault(name, {}), MISSING_LEVEL if fills else None
        levels = (filler if level in self._na_labels else level for level in labels.levels)
        numbers = [np.nan if v is None else codes.setdefault(v, len(codes)) for v in levels]
        if len(codes) > _MOST_CODES:
            raise ValueError(f"Column {name!r} has over {_MOST_CODES:,} different labels.")
        column = np.array(numbers, np.float32)[labels.codes]
        if fills and MISSING_LEVEL in codes:
            self.n_missing[name] += int((column == codes[MISSING_LEVEL]).sum())
        return column


class ShardTotals(NamedTuple):
    """What a schema needs to know of one shard."""

    level_weights: dict[str, dict[str, float]] | None  # by column and level; None without rows
    sums: Array  # of each column's values, above the weight of the rows that have a value
    missing: MissingCounts


def learn_schema(totals: Sequence[ShardTotals], columns: list[str], missing: str) -> Schema:
    """The levels that have weight and their shares, and the means to fill missing values with."""
    fills = missing != "error"
    shards = [shard.level_weights for shard in totals if shard.level_weights is not None]
    if not shards:
        raise ValueError("The input has no rows, or none without a missing value.")
    categories = [_category(name, shards) for name in columns]
    counts = MissingCounts.total([shard.missing for shard in totals])
    schema = Schema(columns, categories, missing_counts=counts)
    schema.check_width()
    if not fills:
        return schema
    total, mass = np.sum([shard.sums for shard in totals], axis=0)
    means = (total / np.where(mass > 0, mass, 1))[schema.sources]
    return replace(schema, means=means)


def shard_totals(
    encoded: Encoded, columns: list[str], weights: RowArray | None, missing: str
) -> ShardTotals:
    fills = missing != "error"
    masses = {n: np.zeros(len(encoded.levels[n])) for n in columns if n in encoded.levels}
    sums = np.zeros((2, len(columns)))
    blocks = row_blocks(encoded.values, weights, step=_BLOCK_VALUES // len(columns))
    for block, mass in blocks if masses or fills else ():
        for name, column in zip(columns, np.asarray(block).T, strict=True):
            if name in masses:
                masses[name] += np.bincount(column.astype(np.intp), mass, len(masses[name]))
        if fills:
            share = np.ones(len(block)) if mass is None else mass
            sums += [share @ np.nan_to_num(block), share @ ~np.isnan(block)]
    own = {
        name: dict(zip(encoded.levels[name], mass.tolist(), strict=True))
        for name, mass in masses.items()
    }
    return ShardTotals(own if len(encoded.values) else None, sums, encoded.missing_counts(columns))


def _category(name: str, shards: list[dict[str, dict[str, float]]]) -> Category | None:
    if not any(name in shard for shard in shards):
        return None
    masses: Counter[str] = Counter()
    for shard in shards:
        if name not in shard:
            raise ValueError(f"Column {name!r} holds numbers on one rank and labels on another.")
        masses.update(shard[name])
    return Category.of(masses)


class NewRows(Protocol):
    """A source of rows other than the training rows."""

    @property
    def parsed(self) -> bool:
        """Whether some of its labels come from text files."""


def matrix(
    encoded: Encoded,
    features: Sequence[str],
    schema: Schema,
    *,
    on_disk: bool,
    new: NewRows | None = None,
) -> RowArray:
    """The rows as `schema` lays them out. A level that it lacks is the average level.

    `new` is their source, if they are not the training rows.
    """
    if not (encoded.has_missing or any(schema.categories)):
        return encoded.values
    if encoded.has_missing and schema.means is None:
        raise ValueError(
            f"To fill missing values in new rows, fit again with {option('missing', 'fill')}."
        )
    positions = _level_positions(encoded, features, schema, new)
    if new is not None:
        for name, labels in _without_a_place(encoded, features, positions).items():
            warn_of_unseen(name, labels)
    lazy = Lazy(partial(_spread, schema, positions), encoded.values)
    return lazy.if_large() if on_disk else lazy[:]


def unseen_levels(
    encoded: Encoded, features: Sequence[str], schema: Schema, new: NewRows
) -> dict[int, Lazy]:
    """For each of the schema's columns in which new rows have a level that it lacks: which rows."""
    return {
        j: Lazy(partial(_looked_up, j, places < 0), encoded.values)
        for j, places in _level_positions(encoded, features, schema, new).items()
        if (places < 0).any()
    }


def unseen_labels(
    encoded: Encoded, features: Sequence[str], schema: Schema, new: NewRows
) -> dict[str, set[str]]:
    """For each category, by the source's name for it, the labels that the schema lacks."""
    return _without_a_place(encoded, features, _level_positions(encoded, features, schema, new))


def _without_a_place(
    encoded: Encoded, features: Sequence[str], positions: dict[int, Array]
) -> dict[str, set[str]]:
    return {
        features[j]: {encoded.levels[features[j]][i] for i in np.flatnonzero(places < 0)}
        for j, places in positions.items()
    }


def labels_in(encoded: Encoded, column: int, name: str) -> Lazy:
    """Each row's label in a category."""
    return Lazy(partial(_looked_up, column, np.array(encoded.levels[name], object)), encoded.values)


def _looked_up(column: int, by_code: Array, block: Array) -> Array:
    return by_code[block[:, column].astype(np.intp)]


def _level_positions(
    encoded: Encoded, features: Sequence[str], schema: Schema, new: NewRows | None
) -> dict[int, Array]:
    loose = new is not None and (new.parsed or bool(schema.reading and schema.reading.parsed))
    return {
        j: _positions(encoded.levels.get(name, []), category, loose)
        for j, (name, category) in enumerate(zip(features, schema.categories, strict=True))
        if category
    }


def _positions(labels: list[str], category: Category, loose: bool) -> Array:
    """Each label's place among the levels, or -1."""
    known = {level: i for i, level in enumerate(category.levels)}
    if loose:
        alike = {plain_label(level): i for level, i in known.items()}
        known = {v: alike[key] for v in labels if (key := plain_label(v)) in alike} | known
    return np.array([known.get(label, -1) for label in labels], np.intp)


def warn_of_unseen(name: str, labels: set[str]) -> None:
    if unknown := labels - {MISSING_LEVEL}:
        warning = UnseenLevelWarning(
            f"Column {name!r} has {counted(len(unknown), 'level')} with no training rows, such as "
            f"{min(unknown)!r}. They are treated as an average of the known levels, except that "
            "a weigher which decorrelates or balances the column gives their rows a weight of 1."
        )
        warning.column, warning.level = name, min(unknown)
        warn(warning, UnseenLevelWarning)


def plain_label(label: str) -> str:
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
