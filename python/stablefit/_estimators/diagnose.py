"""`diagnose`: read the rows, sample them if they are many, and gather the tests' findings."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from stablefit._data import encoder
from stablefit._data.columns import InMemory, as_frame, unnamed
from stablefit._data.comm import ALONE
from stablefit._data.disk import row_blocks
from stablefit._data.encoded_table import EncodedTable, learn_table
from stablefit._data.rows import Rows
from stablefit._data.schema import MISSING_LEVEL, Schema
from stablefit._data.vectors import (
    complete_rows,
    plain_vector,
    read_environments,
    read_targets,
    row_count,
    rows_of,
    target_column,
)
from stablefit._estimators.diagnosis import Diagnosis, Finding
from stablefit._estimators.findings import GivenEnvironments, describe_leaks, find_unstable
from stablefit._io.options import FitColumns
from stablefit._io.stream import Stream, as_stream
from stablefit._solvers.evidence.leaks import Leak, RawRows, find_leaks
from stablefit._solvers.evidence.standardised import has_enough_rows, prepare
from stablefit._utils.messages import find_columns, option
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_choice, label_codes

_MOST_ROWS = 65_536


@dataclass
class _Reader:
    """Takes the place of the estimator that `learn_table` reads for and sets attributes on."""

    missing: str


def diagnose(
    X: TableLike,
    y: VectorLike,
    environments: VectorLike = None,
    *,
    sample_weight: VectorLike = None,
    task: str = "auto",
    missing: str = "error",
) -> Diagnosis:
    """Find the columns whose effects on the target are unlikely to hold in other rows.

    It also names leaks: columns that give the target away. It needs clear evidence, so on most
    tables it finds nothing. Of more than 65,536 rows it tests a sample.

    Parameters
    ----------
    X : array or data frame of shape (n_rows, n_columns), or Stream
        Paths are read as a `Stream`, and the next three arguments are then columns' names.
    y : array of shape (n_rows,)
    environments : array of shape (n_rows,), optional
        Where each row comes from, as any label: a site, a year or a source.
    sample_weight : array of shape (n_rows,), optional
        Whole numbers count rows. Other weights are relative.
    task : {"auto", "regression", "classification"}, default="auto"
        As for `StableSelector`.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Returns
    -------
    Diagnosis
        It prints, and has ``unstable``, ``leaks``, ``advice``, and the evidence in ``columns``.

    Examples
    --------
    >>> (X, y, _), test = sf.datasets.make_anticausal(random_state=3)
    >>> sf.diagnose(X, y).unstable
    [9]
    >>> sf.diagnose(X[:, :9], y).advice
    'Nothing found: use the plain model.'
    """
    check_choice(missing, "missing", encoder.POLICIES)
    if y is None:
        raise ValueError("diagnose needs the target, y.")
    if (stream := as_stream(X)) is not None:
        return _diagnose_stream(stream, y, environments, sample_weight, task, missing)
    reader = _Reader(missing)
    table = learn_table(reader, X, y, sample_weight, environments=environments)
    column = target_column(reader, table.target, len(table.rows.X))
    targets = read_targets(column, task, table.rows.sample_weight)
    given = given_environments(table, environments)
    return diagnose_in_memory(X, y, sample_weight, table, targets, given)


def given_environments(table: EncodedTable, environments: VectorLike) -> GivenEnvironments | None:
    """The environments of the table's rows, or None unless at least two have some weight."""
    if environments is None:
        return None
    rows = table.rows
    labels, codes = read_environments(environments, table.kept, len(rows.X), rows.sample_weight, 1)
    n_present = np.count_nonzero(np.bincount(codes, rows.sample_weight))
    return GivenEnvironments(labels, codes) if n_present > 1 else None


def diagnose_in_memory(
    X: TableLike,
    y: VectorLike,
    sample_weight: VectorLike,
    table: EncodedTable,
    targets: Array,
    given: GivenEnvironments | None,
) -> Diagnosis:
    """`table` is what was read from the first three. `targets` is y, or its classes' indicators."""
    count = row_count(sample_weight, table.kept, len(targets))
    encoded, columns = table.encoded, table.schema.columns
    if encoded is None or table.kept is not None:
        # The rows that were dropped for a missing value may be the ones that show a leak.
        source, y, sample_weight = InMemory(X), plain_vector(y), plain_vector(sample_weight)
        complete = complete_rows([y, sample_weight], source.n_rows)
        encoded = encoder.encode(source, columns, {}, "fill", complete=complete)
    y = np.asarray(rows_of(plain_vector(y), encoded.kept, "y")).ravel()
    weights = rows_of(plain_vector(sample_weight), encoded.kept, "sample_weight")
    at = _shuffled_sample(np.broadcast_to(1 if weights is None else np.asarray(weights), y.shape))
    leaks = _leaks(_with_nan(encoded, columns, encoded.values[at]), table.schema, y[at], targets)
    frame = as_frame(X)
    names = range(len(columns)) if frame is None else frame.columns
    return _diagnosis(table, targets, count, given, names, leaks)


def _diagnose_stream(
    stream: Stream, y: str, environments: str | None, weight: str | None, task: str, missing: str
) -> Diagnosis:
    """Diagnose a sample. The environments are read as one more category."""
    if environments is not None:
        if not isinstance(environments, str):
            raise ValueError("With files or batches, environments must be a column's name.")
        if environments in (y, weight):
            raise ValueError(f"{option('environments')} needs a column of its own.")
        find_columns([environments], stream._open(ALONE).names, option("environments"))
    # With no column matched, "drop" spares the incomplete rows, which may show a leak.
    whole = stream._learn(missing, FitColumns(y, weight, environments, matched=[]), ALONE)
    schema, encoded, weights = whole.schema, whole.encoded, whole.rows.sample_weight
    assert encoded is not None and schema.reading is not None
    used = np.array([name != environments for name in schema.columns])
    if not used.any():
        raise ValueError("There is no column to work on but the target and the environments.")

    usable = np.ones(len(encoded.values), bool) if weights is None else weights[:] > 0
    screened = _shuffled_sample(usable)
    policy = missing if schema.reading.missing == "error" else schema.reading.missing
    if policy == "drop" and encoded.has_missing:
        blocks = (
            _with_nan(encoded, schema.columns, block) for (block,) in row_blocks(encoded.values)
        )
        usable &= np.concatenate([~np.isnan(block).any(axis=1) for block in blocks])
        if not usable.any():
            raise ValueError("The input has no rows, or none without a missing value.")
    at = np.sort(_shuffled_sample(usable))
    rows = Rows(np.asarray(whole.rows.X[at]), None if weights is None else weights[at])
    labels = None
    if environments is not None:
        codes = encoded.values[at][:, ~used].ravel().astype(np.intp)
        labels = np.array(encoded.levels[environments])[codes]
        rows = replace(rows, X=rows.X[:, used[schema.sources]])
    columns = [name for name in schema.columns if name != environments]
    table = EncodedTable(rows, Schema(columns, list(compress(schema.categories, used))))

    targets = read_targets(whole.target[at], task, rows.sample_weight)
    values = _with_nan(encoded, schema.columns, encoded.values[screened])[:, used]
    leaks = _leaks(values, table.schema, whole.target[screened], targets)
    count = row_count(rows.sample_weight, None, len(at))
    names = range(len(columns)) if columns == unnamed(len(columns)) else columns
    return _diagnosis(table, targets, count, given_environments(table, labels), names, leaks)


def _shuffled_sample(weights: Array) -> Array:
    """The rows that have weight, or a fixed sample of them if they are many, in random order."""
    usable = np.flatnonzero(weights)
    return np.random.default_rng(0).choice(usable, min(len(usable), _MOST_ROWS), replace=False)


def _with_nan(encoded: encoder.Encoded, columns: Sequence[str], values: Array) -> Array:
    """Some rows of its values, with NaN for a missing label too."""
    codes = np.full(len(columns), np.nan)
    for j, name in enumerate(columns):
        if MISSING_LEVEL in (levels := encoded.levels.get(name, ())):
            codes[j] = levels.index(MISSING_LEVEL)
    return values if np.isnan(codes).all() else np.where(values == codes, np.nan, values)


def _leaks(values: Array, schema: Schema, y: Array, targets: Array) -> list[Leak]:
    labels = targets.dtype == bool
    if labels and y.dtype.kind not in "iuf":
        y = label_codes(y, "y")[1]
    is_category = np.array([category is not None for category in schema.categories])
    return find_leaks(RawRows(np.asarray(values), is_category, y.astype(np.float64), labels))


def _diagnosis(
    table: EncodedTable,
    targets: Array,
    count: float,
    given: GivenEnvironments | None,
    names: Sequence[Hashable],
    leaks: list[Leak],
) -> Diagnosis:
    """`count` is the sample size that the tests assume, and `names` what to call the columns."""
    schema, rows, n_rows = table.schema, table.rows, len(targets)
    found = Diagnosis(
        columns={name: Finding(None, "not tested", 0.0, 0.0) for name in names},
        cost=0.0,
        min_ess=1.0,
        tested=False,
        n_rows=n_rows,
        environments=[],
    )
    if has_enough_rows(count, len(schema.sources) + targets.shape[1]):
        if n_rows > _MOST_ROWS:
            weights = np.ones(n_rows) if rows.sample_weight is None else rows.sample_weight
            at = np.sort(_shuffled_sample(weights))
            rows = Rows(rows.X[at], None if rows.sample_weight is None else weights[at])
            targets, count = targets[at], count * len(at) / np.count_nonzero(weights)
            given = given and GivenEnvironments(given.labels, given.codes[at])
        data = prepare(rows, targets, schema.names, count).discounted()
        if data.target_varies:
            found = find_unstable(data, schema.sources, given, names, n_rows)
    columns = dict(found.columns)
    for name, evidence in describe_leaks(leaks, names).items():
        columns[name] = replace(columns[name], leak=evidence)
    return replace(found, columns=columns)
