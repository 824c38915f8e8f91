"""The means of a target that is given as a table, with any weights or counts of its own."""

import re
import warnings
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from stablefit._data.columns import as_frame
from stablefit._data.disk import row_blocks
from stablefit._data.encoded_table import Unknowns
from stablefit._data.row_order import common_index
from stablefit._data.rows import Rows
from stablefit._data.schema import MISSING_LEVEL, Schema
from stablefit._io.inputs import RemoteTable, column_names, opened_rows
from stablefit._io.stream import Stream, as_stream
from stablefit._utils.messages import find_columns, option, some, warn
from stablefit._utils.types import Estimator, TableLike, VectorLike
from stablefit._utils.warning_classes import ColumnWarning, UnseenLevelWarning
from stablefit._weighers.balance import Groups
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.fit import Target
from stablefit._weighers.target_keys import lacking

_LIKE_WEIGHTS = re.compile(
    r"weight|wgt|wt$|^wt"
    r"|(^|[\W_])(pw|w|n|freq(uency)?|counts?|pop(ulation)?\d*|len|proportion)($|[\W_])",
    re.IGNORECASE,
)


def measure_target(weigher: Estimator, target: Target, stats: ColumnStats) -> Groups:
    """In the sample's standard units."""
    # The target is another file, with a layout of its own.
    reading = stats.schema.reading and replace(stats.schema.reading, layout=None, roles=None)
    schema = replace(stats.schema, means=stats.means, reading=reading)
    table = target.population
    table = table if isinstance(table, RemoteTable) else as_stream(table) or table
    names = column_names(table, reading) or []
    absent = [name for name in schema.columns if name not in names]
    if 0 < len(absent) < len(schema.columns):  # otherwise columns may be matched by position
        raise ValueError(
            f"In the target: there is no {some(absent)}. A table needs all the sample's columns, "
            f"and has {some(names, 20)}. Leave the others out of the sample, or give a mapping."
        )
    table, weight = _with_weight(table, target.weight, names, schema)
    found = _measured(weigher, table, weight, schema, stats)
    if target.weight is None and stats.rows.is_first:
        _warn_of_unused_weights(names, target.sample_weight_name, stats, found.sizes[0])

    stream_fills = isinstance(table, Stream) and table.missing == "fill"
    if schema.missing_policy(weigher.missing) != "fill" and not stream_fills:
        return found
    # Missing values were filled with the sample's means, which are 0 here. Filling them with 1
    # shows what share of each column is missing, and so the means of the target's own values.
    ones = stats.means + 1 / stats.scaler.scale
    moved = [
        category and replace(category, shares=ones[schema.sources == j])
        for j, category in enumerate(schema.categories)
    ]
    other = _measured(weigher, table, weight, replace(schema, means=ones, categories=moved), stats)
    present = 1 - (other.means - found.means)
    if present.min() < 1e-6:
        raise ValueError(
            f"The target has only missing values in column {schema.names[present.argmin()]!r}."
        )
    means, squares = found.means / present, (found.variances + found.means**2) / present
    return Groups(found.sizes, means, np.maximum(squares - means**2, 0) * (found.variances > 0))


def _with_weight(
    table: TableLike, weight: VectorLike, names: list[str], schema: Schema
) -> tuple[TableLike, VectorLike]:
    """The weights as the table's reader takes them: by name from files, and in memory as values."""
    is_read_in_blocks = isinstance(table, Stream | RemoteTable)
    if not isinstance(weight, str):
        if weight is not None and is_read_in_blocks:
            raise ValueError("With files or Spark, target_weight must be a column's name.")
        common_index(table, target_weight=weight)
        return table, None if weight is None else np.asarray(weight)
    if not weight:
        return table, None
    if not names:
        raise ValueError(f"target_weight names {weight!r}, but the target's columns have no names.")
    find_columns([weight], names, option("target_weight"))
    if is_read_in_blocks:
        return table, weight
    frame = as_frame(table)
    key = frame.columns[names.index(weight)]
    rest = frame if weight in schema.columns else frame.drop([key])
    return rest.to_native(), frame.get_column(key).to_numpy()


def _measured(
    weigher: Estimator, table: TableLike, weight: VectorLike, schema: Schema, stats: ColumnStats
) -> Groups:
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore", category=UnseenLevelWarning):
                found = stack.enter_context(opened_rows(weigher, schema, table, weight))
        except ValueError as error:
            cause = str(error).replace(
                f"The fitted {type(weigher).__name__} names", "the sample has"
            )
            cause = cause.replace("sample_weight", "target_weight")
            raise ValueError(f"In the target: {cause}") from None
        rows = found.rows
        if isinstance(table, Stream):  # every rank has the whole target
            rows = Rows(rows.X, rows.sample_weight)
        if rows.count == 0:
            raise ValueError("The target has no rows, or none without a missing value.")
        if rows.total == 0:
            raise ValueError(f"{option('target_weight')} is zero in every row.")
        assert found.unknowns is not None
        for source, level in filter(None, rows.collect(_first_unseen, found.unknowns)):
            raise lacking(schema.columns[source], level, schema.categories[source].levels)  # type: ignore[union-attr]
        return Groups.of(rows, stats.scaler)


def _first_unseen(shard: Rows, unknowns: Unknowns) -> tuple[int, str] | None:
    """A column, and a level in it that the sample lacks. A level with a count of 0 is none."""
    for source, flags in unknowns.unseen.items():
        blocks = row_blocks(flags, unknowns.labels[source], shard.sample_weight, step=1 << 16)
        for is_unseen, labels, weights in blocks:
            counted = is_unseen if weights is None else is_unseen & (weights > 0)
            if levels := set(labels[counted].tolist()) - {MISSING_LEVEL}:
                return source, min(levels)
    return None


def _warn_of_unused_weights(
    names: list[str], sample_weight_name: str | None, stats: ColumnStats, n_rows: float
) -> None:
    """Of a column that is named like weights, or that may hold the counts of a frequency table."""
    others = [name for name in names if name not in stats.schema.columns]
    suspects = [name for name in names if name == sample_weight_name]
    suspects = suspects or [name for name in others if _LIKE_WEIGHTS.search(name)]
    if not suspects and n_rows <= _most_cells(stats) and len(others) <= 2:
        suspects = others
    if suspects:
        warn(
            f"Each row of the target counts once, and its {some(suspects)} is not used as a "
            f"weight. If that holds weights or counts, pass {option('target_weight', suspects[0])}"
            f". If not, an empty {option('target_weight')} silences this.",
            ColumnWarning,
        )


def _most_cells(stats: ColumnStats) -> float:
    """The rows that a frequency table of these columns could have. 0 if one is continuous."""
    cells = 1.0
    for j, category in enumerate(stats.schema.categories):
        knots = stats.ranks.knots[stats.schema.sources == j][0]
        if not category and (knots % 1).any():
            return 0
        cells *= len(category.levels if category else np.unique(knots))
    return cells
