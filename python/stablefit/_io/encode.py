"""From a source's batches to the matrix that the solver walks, in a temporary file.

The file has one value for each input column. Categories are spread into 0/1 columns, and gaps are
filled, only as each block is read back.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablefit import _native
from stablefit._disk import Lazy, Spool, walk
from stablefit._io import values
from stablefit._io.options import Options
from stablefit._io.parts import ArrayPart
from stablefit._io.roles import Role
from stablefit._io.source import Place, Source
from stablefit._schema import Category, Schema
from stablefit._table import warn_of_unknown
from stablefit._validation import Array

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Encoded:
    values: Array  # numbers, or positions among a role's levels; NaN where missing
    extras: dict[str, Array]  # the target and the existing weights, in the same form
    kept: Array | None  # which of the source's rows these are, if not all
    has_gaps: bool


def column_values(column: Any, role: Role, options: Options) -> Array:
    """Floats, with NaN where a value is missing."""
    missing = options.missing_words
    if role.kind == "category":
        column = pc.index_in(values.labels(column, missing), pa.array(role.levels, pa.string()))
    elif role.kind == "flag":
        column = pc.equal(pc.utf8_lower(values.labels(column, missing)), "true")
    elif values.is_text(column.type) or pa.types.is_dictionary(column.type):
        quick = values.plain_numbers(column, pa.float64()) if role.decimal != "," else None
        column = quick or values.numbers(values.labels(column, missing), role.decimal or ".")
    if options.na_values and role.kind == "number":
        codes = values.numbers(pa.array(list(options.na_values)), ".").drop_null()
        codes = codes.cast(pa.float32()) if column.type == pa.float32() else codes
        column = pc.if_else(pc.is_in(column.cast(codes.type, safe=False), codes), None, column)
    if column.type != pa.float32():
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def encode(
    source: Source,
    roles: Mapping[str, Role],
    features: list[str],
    extras: list[str],
    weight: str | None,
) -> Encoded:
    if (mapped := _usable_in_place(source, roles, features, extras)) is not None:
        return Encoded(mapped, {}, None, has_gaps=False)
    policy, names = source.options.missing, [*features, *extras]
    kinds = {source.schema.field(name).type for name in features if roles[name].kind == "number"}
    dtype = (
        np.float32 if pa.float32() in kinds and kinds <= {pa.float32(), pa.bool_()} else np.float64
    )
    matrix, kept = Spool(dtype, len(features)), Spool(bool)
    vectors = {name: Spool(np.float64) for name in extras}
    has_gaps = dropped = False
    for batch, place in source.batches(names, "Converting"):
        block = np.empty((len(batch), len(features)), dtype, order="F")
        keep, found = np.ones(len(batch), bool), {}
        for j, (name, column) in enumerate(zip(names, batch.columns, strict=True)):
            numbers = column_values(column, roles[name], source.options)
            if not np.isfinite(numbers).all():
                _check_gaps(source, name, column, numbers, place, fillable=name not in extras)
                keep &= ~np.isnan(numbers) | (policy == "fill")
                has_gaps |= policy == "fill"
            if name == weight and (numbers < 0).any():
                raise ValueError(
                    f"Column {name!r} is negative in {place.of(int((numbers < 0).argmax()))}."
                )
            if name in extras:
                found[name] = numbers
            else:
                block[:, j] = numbers
        rows = slice(None) if keep.all() else keep
        dropped |= rows is keep
        matrix.append(_native.features(block, None)[rows])  # a fast transposition
        for name, spool in vectors.items():
            spool.append(found[name][rows])
        kept.append(keep)
    finished, mask = {name: spool.finish() for name, spool in vectors.items()}, kept.finish()
    return Encoded(matrix.finish(), finished, mask if dropped else None, has_gaps)


def _usable_in_place(
    source: Source, roles: Mapping[str, Role], features: list[str], extras: list[str]
) -> Array | None:
    if len(source.parts) != 1 or not isinstance(part := source.parts[0], ArrayPart):
        return None
    array = part.array
    plain = features == source.names and all(roles[name].kind == "number" for name in features)
    if extras or source.options.na_values or not plain or array.dtype not in ("f4", "f8"):
        return None
    finite = all(
        np.isfinite(b).all() for (b,) in walk(array, step=max(1, (1 << 21) // len(features)))
    )
    return np.asarray(array) if finite and array.flags.aligned else None


def _check_gaps(
    source: Source, name: str, column: Any, numbers: Array, place: Place, fillable: bool
) -> None:
    option, policy = source.options.name, source.options.missing
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        raise ValueError(
            f"Column {name!r} has {column[row].as_py()!r} in {place.of(row)}. Mend it, or add it "
            f"to {option('na_values')} to count it as missing."
        )
    if policy == "error" or (policy == "fill" and not fillable):
        row = int(np.isnan(numbers).argmax())
        fill = f", {option('missing', 'fill')} to fill the gaps" * fillable
        spelling = f" ({text!r})" if isinstance(text := column[row].as_py(), str) and text else ""
        raise ValueError(
            f"Column {name!r} has a missing value{spelling} in {place.of(row)}. Use "
            f"{option('missing', 'drop')} to give such rows a weight of 0{fill}, or leave the "
            "column out."
            + f" If it is a real label, name it in {option('keep_values')}."
            * spelling[3:-2].isalpha()
        )


def check_no_totals(source: Source, found: Array) -> None:
    """Refuse a last row of text that is the sum of the rows above it."""
    if source.options.skip_footer is not None or len(found) < 5 or not source.is_text:
        return
    last, above = found[-1], found[:-1]
    suspect = np.abs(last) > np.abs(above[-1000:]).max(axis=0)
    if suspect.sum() >= 2:
        sums = sum(block.sum(axis=0) for (block,) in walk(above, step=(1 << 21) // len(last)))
        if np.count_nonzero(suspect & np.isclose(sums, last, rtol=1e-3)) >= max(
            2, suspect.sum() / 2
        ):
            raise ValueError(
                f"The last row of {source.parts[-1].label} is the sum of the others. Set "
                f"{source.options.name('skip_footer')} to 1 to leave it out, or to 0 to keep it."
            )


def learn_schema(
    source: Source, encoded: Encoded, roles: Mapping[str, Role], features: list[str], base: Any
) -> tuple[Schema, Array]:
    """The categories' levels and shares, and the mean of each number if there are gaps to fill."""
    has_gaps = any(source.team.gather(encoded.has_gaps))
    labelled = {j: roles[name] for j, name in enumerate(features) if roles[name].kind == "category"}
    masses = {j: np.zeros(len(role.levels) + 1) for j, role in labelled.items()}
    sums, step = np.zeros((2, len(features))), max(1, (1 << 21) // len(features))
    for block, weights in walk(encoded.values, base, step=step) if labelled or has_gaps else ():
        for j, mass in masses.items():
            mass += np.bincount(_codes(block[:, j], len(mass) - 1), weights, len(mass))
        if has_gaps:
            share = np.ones(len(block)) if weights is None else weights
            sums += [share @ np.nan_to_num(block), share @ ~np.isnan(block)]
    categories: list[Category | None] = [None] * len(features)
    for j, role in labelled.items():
        by_level: Counter[str] = Counter()
        for level, mass in zip(
            [*role.levels, MISSING_LEVEL], source.team.sum(masses[j]), strict=True
        ):
            by_level[level] += mass
        categories[j] = Category.of(by_level)
    schema = Schema(features, categories)
    schema.check_width()
    total, mass = source.team.sum(sums)
    return schema, (total / np.where(mass > 0, mass, 1))[schema.sources]


def matrix(encoded: Encoded, roles: list[Role], schema: Schema, means: Array, *, warn: bool) -> Any:
    """The rows as `schema` lays them out. `means` has a value for gaps in each of its columns."""
    if not (encoded.has_gaps or any(schema.categories)):
        return encoded.values
    positions: dict[int, Array] = {}
    for j, (role, category) in enumerate(zip(roles, schema.categories, strict=True)):
        if category:
            known = {level: i for i, level in enumerate(category.levels)}
            levels = [v if v in known else re.sub(r"(?<=\d)\.0+$", "", v) for v in role.levels]
            positions[j] = np.array([known.get(v, -1) for v in [*levels, MISSING_LEVEL]])
            if warn and (unknown := [level for level in levels if level not in known]):
                warn_of_unknown(schema.columns[j], unknown)
    return Lazy(partial(_spread, schema, positions, means), encoded.values).if_large()


def _codes(column: Array, missing: int) -> Array:
    return np.nan_to_num(column, nan=missing).astype(np.intp)


def _spread(schema: Schema, positions: dict[int, Array], means: Array, block: Array) -> Array:
    out = np.zeros((len(block), len(schema.sources)), block.dtype, order="F")
    starts = np.searchsorted(schema.sources, np.arange(block.shape[1]))
    for j, (category, start) in enumerate(zip(schema.categories, starts, strict=True)):
        if category is None:
            out[:, start] = np.where(np.isnan(block[:, j]), means[start], block[:, j])
            continue
        level = positions[j][_codes(block[:, j], len(positions[j]) - 1)]
        known = level >= 0
        out[np.flatnonzero(known), start + level[known]] = 1
        out[~known, start : start + len(category.levels)] = category.shares
    return out
