"""The columns, levels and joint cells that the keys of a target's mapping stand for."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from stablefit._data.columns import label_text
from stablefit._data.encoder import plain_label
from stablefit._data.row_order import index_of
from stablefit._data.schema import MISSING_LEVEL, Schema, column_named
from stablefit._utils.messages import find_columns
from stablefit._utils.types import TableLike
from stablefit._utils.validation import check_number, is_missing
from stablefit._weighers.cells import Cells

_JOINED = "*"  # between the names of a cell's columns, and between its levels


def is_mapping(target: object) -> bool:
    """A dict, or a pandas Series."""
    return hasattr(target, "items") and getattr(target, "ndim", 1) == 1


def lacking(name: str, level: str, known: Sequence[str] = ()) -> ValueError:
    by_spelling = {other.lower(): other for other in known}
    close = get_close_matches(level.lower(), by_spelling, 1, cutoff=0.8)
    return ValueError(
        f"The target has the level {level!r} in column {name!r}, and the sample has no such row, "
        "so no weights can match it. Merge it with another level, or take it out of the target."
        + "".join(f" The sample has {by_spelling[each]!r}." for each in close)
    )


def matched_keys(target: TableLike) -> list[object]:
    """Whatever in the mapping's keys may be a column's name or position."""
    keys = [each for key, _ in target.items() for each in (key, *_members(key))]
    return [*keys, *_index_names(target)]


def _index_names(given: object) -> list[str]:
    """The columns that pandas counted or grouped by, if `given` is such a series."""
    index = index_of(given)
    return [] if index is None or None in index.names else list(map(str, index.names))


def _members(key: object) -> list[object]:
    if isinstance(key, tuple):
        return list(key)
    return [text.strip() for text in key.split(_JOINED)] if isinstance(key, str) else [key]


def column_position(key: object, schema: Schema) -> int:
    (name,) = find_columns([column_named(key, schema.columns)], schema.columns, "target")
    return schema.columns.index(name)


def level_name(key: object) -> str:
    """pandas' counts have NaN for the missing values, and may have tuples of one label."""
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    return MISSING_LEVEL if is_missing(np.array([key], object)).all() else str(label_text(key))


def level_position(label: object, levels: list[str]) -> int | None:
    """True, "true" and "TRUE" are one label, and so are 1, 1.0 and "1"."""
    text = level_name(label)
    if text in levels:
        return levels.index(text)
    plain = [plain_label(level) for level in levels]
    return plain.index(plain_label(text)) if plain_label(text) in plain else None


def as_number(label: object, name: str) -> float:
    """The value that a label stands for in a numeric column. Flags are 1 and 0 there."""
    text = level_name(label).strip().lower()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        raise ValueError(
            f"The target has the level {label!r} in column {name!r}, which holds numbers, or true "
            "and false. A total is given as {'total': number}."
        ) from None


def split_off_cells(target: TableLike, schema: Schema) -> tuple[list[Cells], dict[str, object]]:
    """The joint cells that the mapping names, and the mapping with each set as one category.

    The codes in a numeric column are cells too, of that one column.
    """
    found, plain, counted_by = [], {}, _index_names(target)
    if counted_by and set(counted_by) <= set(schema.columns):
        target = {tuple(counted_by): target}
    for key, given in target.items():
        members = [key] if str(key) in schema.columns else _members(key)
        sources = [column_position(member, schema) for member in members]
        key = schema.columns[sources[0]]
        has_codes = is_mapping(given) and len(given) > 2 and not schema.categories[sources[0]]
        if len(sources) > 1 or has_codes:
            cells, given = _cells(sources, given, schema)
            found.append(cells)
            key = cells.name
        if key in plain:
            raise ValueError(f"target names {key!r} twice.")
        plain[key] = given
    return found, plain


def _cells(sources: list[int], given: TableLike, schema: Schema) -> tuple[Cells, dict[str, float]]:
    if index_of(given) is not None and given.ndim == 2:  # a cross-table
        given = given.stack()
    if sorted(counted_by := _index_names(given)) == sorted(schema.columns[j] for j in sources):
        sources = [schema.columns.index(name) for name in counted_by]
    name = _JOINED.join(schema.columns[j] for j in sources)
    if not is_mapping(given):
        raise ValueError(f"Give {name!r} as a mapping from its cells to shares or counts.")
    amounts, conditions = {}, []
    for labels, amount in _flattened(given, len(sources)):
        level = _JOINED.join(map(level_name, labels))
        if len(labels) != len(sources):
            raise ValueError(
                f"The target's cell {level!r} needs a level for each of the columns in {name!r}."
            )
        check_number(amount, f"The target's share of {level!r} in {name!r}", 0)
        own = [_condition(j, label, schema) for j, label in zip(sources, labels, strict=True)]
        if own in conditions or level in amounts:
            raise ValueError(f"The target names the cell {level!r} of {name!r} twice.")
        if None not in own:
            amounts[level] = amount
            conditions.append(own)
        elif amount > 0:
            j, label = sources[own.index(None)], labels[own.index(None)]
            raise lacking(schema.columns[j], str(label), schema.categories[j].levels)  # type: ignore[union-attr]
    if not amounts:
        raise ValueError(f"The target names no cell of {name!r}.")
    columns, values = np.moveaxis(np.array(conditions, np.float64), 2, 0)
    return Cells(name, list(amounts), columns.astype(np.int64), values), amounts


def _flattened(given: TableLike, depth: int) -> Iterator[tuple[list[object], float]]:
    """A cell's key is a tuple or joined text, or the mapping is nested."""
    for key, value in given.items():
        if is_mapping(value):
            yield from (([key, *rest], amount) for rest, amount in _flattened(value, depth - 1))
        else:
            yield _members(key) if depth > 1 else [key], value


def _condition(source: int, label: object, schema: Schema) -> tuple[int, float] | None:
    """The column of the matrix, and its value, in the rows that have a label. None if none has."""
    first = int(np.searchsorted(schema.sources, source))
    if (category := schema.categories[source]) is None:
        return first, as_number(label, schema.columns[source])
    position = level_position(label, category.levels)
    return None if position is None else (first + position, 1)
