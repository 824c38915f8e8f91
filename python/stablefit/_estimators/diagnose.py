"""Find the columns whose effects are unlikely to hold in other data.

There are three tests, and each gives one kind of finding:

- "effect": the column is an effect of the target, with a link that weakens in some of the rows
  (`_solvers/hrm/effects.py`).
- "stand-in": it only stands in for nonlinear terms of the other columns (`_solvers/selection.py`).
- "environment": predictions in held-out environments are better without it
  (`_solvers/held_out.py`). Only this test needs environments.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stablefit._data.columns import unnamed
from stablefit._data.comm import ALONE
from stablefit._data.encoded_table import EncodedTable, learn_table
from stablefit._data.encoder import POLICIES
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.vectors import read_environments, read_targets, row_count, target_column
from stablefit._estimators.diagnosis import Diagnosis, Finding
from stablefit._io.options import FitColumns
from stablefit._io.stream import Stream, as_stream
from stablefit._solvers.held_out import HeldOut, is_gain
from stablefit._solvers.hrm.effects import Examined, Link, effects_among, examine
from stablefit._solvers.hrm.standardised import ROWS_PER_COLUMN, StandardisedRows, prepare
from stablefit._solvers.linear import cost_of_dropping, costs_of_dropping, environment_moments
from stablefit._solvers.nonlinear_terms import (
    MIMICS,
    MIMICS_IN_MOST_ROWS,
    MIMICS_LABELS,
    NonlinearFit,
)
from stablefit._solvers.selection import Outcome, Selection
from stablefit._utils.messages import find_columns, option
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_choice
from stablefit._weighers.decorrelator import Decorrelator

_MOST_ROWS = 65_536
# Nothing shows that a stand-in's link will change, so one that costs more to drop is kept.
_MOST_STAND_IN_COST = 1.0
_MIN_ESS_TO_TRY = (0.9, 0.5)
_MOST_REWEIGHTED = 64  # columns. With more, weights can do little and take long


class GivenEnvironments(NamedTuple):
    labels: Array
    codes: Array  # each row's position among the labels


@dataclass
class _Reader:
    """Takes the place of the estimator that `learn_table` reads for and sets attributes on."""

    missing: str
    feature_names_in_: Array | None = None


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

    It acts only on clear evidence, so on most tables it finds nothing. Of more than 65,536 rows it
    tests a sample.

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
        It prints, and has ``unstable``, ``advice``, and the evidence in ``columns``.

    Examples
    --------
    >>> (X, y, _), test = sf.datasets.make_anticausal(random_state=3)
    >>> sf.diagnose(X, y).unstable
    [9]
    >>> sf.diagnose(X[:, :9], y).advice
    'Nothing found: use the plain model.'
    """
    check_choice(missing, "missing", POLICIES)
    if y is None:
        raise ValueError("diagnose needs the target, y.")
    reader = _Reader(missing)
    if (stream := as_stream(X)) is not None:
        table, environments = _sample_of(stream, y, environments, sample_weight, missing)
        columns = table.schema.columns
        sample_weight, named = table.rows.sample_weight, columns != unnamed(len(columns))
    else:
        table = learn_table(reader, X, y, sample_weight, environments=environments)
        named = reader.feature_names_in_ is not None
    column = target_column(reader, table.target, len(table.rows.X))
    targets = read_targets(column, task, table.rows.sample_weight)
    count = row_count(sample_weight, table.kept, len(targets))
    return diagnose_table(table, targets, count, given_environments(table, environments), named)


def given_environments(table: EncodedTable, environments: VectorLike) -> GivenEnvironments | None:
    """The environments of the table's rows, or None unless at least two have some weight."""
    if environments is None:
        return None
    rows = table.rows
    labels, codes = read_environments(environments, table.kept, len(rows.X), rows.sample_weight, 1)
    n_present = np.count_nonzero(np.bincount(codes, rows.sample_weight))
    return GivenEnvironments(labels, codes) if n_present > 1 else None


def _chosen(n_rows: int) -> Array:
    """The rows to test: all of them, or a fixed sample."""
    if n_rows <= _MOST_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, _MOST_ROWS, replace=False))


def _sample_of(
    stream: Stream, y: str, environments: str | None, weight: str | None, missing: str
) -> tuple[EncodedTable, Array | None]:
    """Rows in memory, and their environments, which are read as one more category."""
    if environments is not None:
        if not isinstance(environments, str):
            raise ValueError("With files or batches, environments must be a column's name.")
        if environments in (y, weight):
            raise ValueError(f"{option('environments')} needs a column of its own.")
        find_columns([environments], stream._open(ALONE).names, option("environments"))
    table = stream._learn(missing, FitColumns(y, weight, environments), ALONE)
    at, rows, schema = _chosen(len(table.rows.X)), table.rows, table.schema
    X, labels = np.asarray(rows.X[at]), None
    if environments is not None:
        j = schema.columns.index(environments)
        own, category = schema.sources == j, schema.categories[j]
        assert category is not None
        X, labels = X[:, ~own], np.array(category.levels)[X[:, own].argmax(axis=1)]
        schema = Schema(
            schema.columns[:j] + schema.columns[j + 1 :],
            schema.categories[:j] + schema.categories[j + 1 :],
        )
        if not schema.columns:
            raise ValueError("There is no column to work on but the target and the environments.")
    weights = None if rows.sample_weight is None else rows.sample_weight[at]
    return EncodedTable(Rows(X, weights), schema, table.target[at]), labels


def diagnose_table(
    table: EncodedTable, targets: Array, count: float, given: GivenEnvironments | None, named: bool
) -> Diagnosis:
    """Run the tests on rows that have been read.

    `targets` is one column of values, or indicators of classes. `count` is the sample size that the
    tests assume. The columns are reported by name if `named`, and otherwise by position.
    """
    schema, rows, n_rows = table.schema, table.rows, len(targets)
    sources = schema.sources
    names = schema.columns if named else range(len(schema.columns))
    untested = Diagnosis(
        columns={name: Finding(None, "not tested", 0.0, 0.0) for name in names},
        cost=0.0,
        min_ess=1.0,
        tested=False,
        n_rows=n_rows,
        environments=[],
    )
    if count < ROWS_PER_COLUMN * (len(sources) + targets.shape[1]):
        return untested
    if n_rows > _MOST_ROWS:
        usable = (
            np.arange(n_rows) if rows.sample_weight is None else rows.sample_weight.nonzero()[0]
        )
        at = usable[_chosen(len(usable))]
        rows = Rows(rows.X[at], None if rows.sample_weight is None else rows.sample_weight[at])
        targets, count = targets[at], count * len(at) / len(usable)
        given = given and GivenEnvironments(given.labels, given.codes[at])
    data, n_values = prepare(rows, targets, schema.names, count)
    if n_values[: data.n_targets].max() == 1:
        return untested

    findings = _test_pooled_rows(data, sources, n_values[data.n_targets :])
    labels, min_ess = [], 1.0
    if given:
        present = np.flatnonzero(np.bincount(given.codes, data.rows.sample_weight))
        if len(present) > 1:
            labels = given.labels[present].tolist()
            findings, min_ess = _test_environments(data, sources, given.codes, labels, findings)
    dropped = np.array([finding.kind is not None for finding in findings])
    cost = cost_of_dropping(data.moments, data.n_targets, dropped[sources])
    return Diagnosis(dict(zip(names, findings, strict=True)), cost, min_ess, True, n_rows, labels)


def _test_pooled_rows(data: StandardisedRows, sources: Array, n_values: Array) -> list[Finding]:
    """The two tests that need no environments."""
    costs = costs_of_dropping(data.moments, data.n_targets, sources)
    effects = HeldOut(data.moments[None], data.n_targets, sources, data.count).effects()[0]
    examined = examine(data.thinned(), n_values)
    is_effect = effects_among(examined, len(sources))

    def mimics_target(j: int, fit: NonlinearFit) -> bool:
        link = examined[j].link if j in examined and examined[j].link.is_mixed else None
        if link and link.artefact():
            return False
        if data.labels:
            return fit.within(MIMICS_LABELS)
        weakens = link and link.strength <= link.criteria.strength
        return fit.within(MIMICS_IN_MOST_ROWS if weakens else MIMICS)

    outcome = Selection.of(data, sources, n_values).run(is_effect, mimics_target)
    first_columns = np.unique(sources, return_index=True)[1].tolist()  # of each source, encoded
    findings = []
    for cost, effect, j in zip(costs, effects, first_columns, strict=True):
        by_weights, by_terms = float(outcome.left[j]), float(outcome.nonlinear_left[j])
        finding = Finding(
            kind=None,
            evidence="",
            cost=float(cost),
            effect=float(effect),
            left_by_weights=None if by_weights == 1 else by_weights,
            left_by_curves=None if np.isnan(by_terms) else by_terms,
        )
        if is_effect[j]:
            findings.append(_as_effect(finding, examined[j].link))
        elif outcome.stand_in[j] and cost <= _MOST_STAND_IN_COST:
            evidence = (
                f"{by_weights:z.0%} of its coefficient is left in the centre of the data, and "
                f"{by_terms:z.0%} once the model has those terms"
            )
            findings.append(replace(finding, kind="stand-in", evidence=evidence))
        else:
            findings.append(replace(finding, evidence=_why_kept(j, examined, outcome, n_values)))
    return findings


def _as_effect(finding: Finding, link: Link) -> Finding:
    how = "reversed" if link.strength < 0 else f"{link.strength:.0%} as strong"
    evidence = (
        f"in {link.weak_share:.0%} of them the link is {how} (evidence {link.evidence:,.0f}), and "
        "given the target it says nothing of the other columns"
    )
    share, strength = link.weak_share, link.strength
    return replace(
        finding, kind="effect", evidence=evidence, weak_share=share, weak_strength=strength
    )


def _why_kept(j: int, examined: dict[int, Examined], outcome: Outcome, n_values: Array) -> str:
    if outcome.stand_in[j]:
        return "in doubt: a stand-in, but costly to drop"
    if n_values[j] <= 2:
        return "too few values to test" if n_values[j] == 2 else "constant"
    objection = examined[j].objection if j in examined else None
    return objection or "no sign of a changing link"


def _test_environments(
    data: StandardisedRows,
    sources: Array,
    codes: Array,
    labels: list[Hashable],
    findings: list[Finding],
) -> tuple[list[Finding], float]:
    """Leave each environment out in turn. Returns the updated findings, and the best min_ess."""
    held_out = HeldOut(environment_moments(data.rows, codes), data.n_targets, sources, data.count)
    kept_so_far = np.array([finding.kind is None for finding in findings])
    kept, changes = held_out.drops(kept_so_far)
    _, effects, errors = held_out.effects()
    updated = []
    for s, finding in enumerate(findings):
        measured = [k for k in range(len(labels)) if np.isfinite(effects[k, s])]
        finding = replace(
            finding,
            held_out_change=None if np.isnan(changes[s]) else float(np.expm1(changes[s])),
            effects={labels[k]: float(effects[k, s]) for k in measured},
            std_errors={labels[k]: float(errors[k, s]) for k in measured},
        )
        if kept_so_far[s] and not kept[s]:
            evidence = f"without it their error is {-np.expm1(changes[s]):.1%} lower"
            finding = replace(finding, kind="environment", evidence=evidence)
        updated.append(finding)
    return updated, _best_min_ess(data, held_out, codes, kept)


def _best_min_ess(data: StandardisedRows, held_out: HeldOut, codes: Array, kept: Array) -> float:
    """The min_ess whose decorrelating weights lower the held-out error most, or 1 if none do."""
    used = kept[held_out.sources]
    if kept.sum() < 2 or used.sum() > _MOST_REWEIGHTED:
        return 1.0
    rows = Rows(data.rows.X[:, data.n_targets :][:, used], data.rows.sample_weight)
    unweighted = held_out.errors(kept)
    best = (0.0, 1.0)  # the mean change in log error, and its min_ess
    for min_ess in _MIN_ESS_TO_TRY:
        weights = decorrelating_weights(rows, held_out.sources[used], min_ess)
        weighted = environment_moments(data.rows.weighted(weights).in_memory(), codes)
        changes = held_out.errors(kept, weighted) - unweighted
        if is_gain(changes):
            best = min(best, (changes.mean(), min_ess))
    return best[1]


def decorrelating_weights(rows: Rows, sources: Array, min_ess: float) -> Array:
    weigher = Decorrelator(groups=sources, min_ess=min_ess, tol=1e-2, verbose=False)
    return weigher.fit(rows.X, sample_weight=rows.sample_weight).weights_
