"""Three tests for columns whose effects will not travel, and what to do about them."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from stablefit._data.columns import unnamed
from stablefit._data.comm import ALONE
from stablefit._data.encoder import POLICIES
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.table import Table, learn_table
from stablefit._data.vectors import read_environments, read_targets, row_count, target_column
from stablefit._estimators.diagnosis import Diagnosis, Finding
from stablefit._io.stream import Stream, as_stream
from stablefit._solvers.bends import MIMICS, MIMICS_IN_MOST_ROWS, MIMICS_LABELS, Bent
from stablefit._solvers.held_out import HeldOut, is_gain
from stablefit._solvers.hrm.effects import Link, effects_among, examine
from stablefit._solvers.hrm.mixture import Data
from stablefit._solvers.hrm.table import ROWS_PER_COLUMN, prepare
from stablefit._solvers.linear import cost_of_dropping, costs_of_dropping, environment_moments
from stablefit._solvers.selection import Selection
from stablefit._utils.messages import find_columns, option
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_choice
from stablefit._weighers.decorrelator import Decorrelator

Given = tuple[Array, Array]  # the environments' labels, and each row's position among them

_MOST_ROWS = 65_536
_MOST_STAND_IN_COST = (
    1.0  # nothing shows that a stand-in's link will change, so the stake is capped
)
_FLOORS = (0.9, 0.5)
_MOST_REWEIGHTED = 64  # columns. With more, weights can do little and take long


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
    reader: Any = SimpleNamespace(missing=missing)
    if (stream := as_stream(X)) is not None:
        table, environments = _sample_of(stream, y, environments, sample_weight, missing)
        columns = table.schema.columns
        sample_weight, named = table.rows.sample_weight, columns != unnamed(len(columns))
    else:
        table = learn_table(reader, X, y, sample_weight, environments=environments)
        named = hasattr(reader, "feature_names_in_")
    column = target_column(reader, table.target, len(table.rows.X))
    targets = read_targets(column, task, table.rows.sample_weight)
    count = row_count(sample_weight, table.kept, len(targets))
    return diagnose_table(table, targets, count, given_environments(table, environments), named)


def given_environments(table: Table, environments: VectorLike) -> Given | None:
    """Those that have weight, or None unless there are several."""
    if environments is None:
        return None
    rows = table.rows
    labels, codes = read_environments(environments, table.kept, len(rows.X), rows.sample_weight, 1)
    return (labels, codes) if np.count_nonzero(np.bincount(codes, rows.sample_weight)) > 1 else None


def _chosen(n_rows: int) -> Array:
    if n_rows <= _MOST_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, _MOST_ROWS, replace=False))


def _sample_of(
    stream: Stream, y: str, environments: str | None, weight: str | None, missing: str
) -> tuple[Table, Array | None]:
    """Rows in memory, and their environments, which are read as one more category."""
    if environments is not None:
        if not isinstance(environments, str):
            raise ValueError("With files or batches, environments must be a column's name.")
        if environments in (y, weight):
            raise ValueError(f"{option('environments')} needs a column of its own.")
        find_columns([environments], stream._open(ALONE).names, option("environments"))
    table = stream._learn(missing, y, weight, ALONE, environments)
    at, rows, schema = _chosen(len(table.rows.X)), table.rows, table.schema
    X, labels = np.asarray(rows.X[at]), None
    if environments is not None:
        j = schema.columns.index(environments)
        own, category = schema.sources == j, schema.categories[j]
        assert category is not None
        X, labels = X[:, ~own], np.array(category.levels)[X[:, own].argmax(axis=1)]
        schema = Schema(*([*v[:j], *v[j + 1 :]] for v in (schema.columns, schema.categories)))  # type: ignore[arg-type]
        if not schema.columns:
            raise ValueError("There is no column to work on but the target and the environments.")
    weights = None if rows.sample_weight is None else rows.sample_weight[at]
    return Table(Rows(X, weights), schema, table.target[at]), labels


def diagnose_table(
    table: Table, targets: Array, count: float, given: Given | None, named: bool
) -> Diagnosis:
    schema, rows, n_rows = table.schema, table.rows, len(targets)
    names, sources = schema.columns if named else range(len(schema.columns)), schema.sources
    untested = {name: Finding(None, "not tested", 0.0, 0.0) for name in names}
    if count < ROWS_PER_COLUMN * (len(sources) + targets.shape[1]):
        return Diagnosis(untested, 0.0, 1.0, False, n_rows, [])
    if n_rows > _MOST_ROWS:
        usable = (
            np.arange(n_rows) if rows.sample_weight is None else rows.sample_weight.nonzero()[0]
        )
        at = usable[_chosen(len(usable))]
        rows = Rows(rows.X[at], None if rows.sample_weight is None else rows.sample_weight[at])
        targets, count = targets[at], count * len(at) / len(usable)
        given = given and (given[0], given[1][at])
    data, n_values = prepare(rows, targets, schema.names, count)
    if n_values[: data.n_targets].max() == 1:
        return Diagnosis(untested, 0.0, 1.0, False, n_rows, [])

    findings = _in_the_rows(data, sources, n_values[data.n_targets :])
    labels, min_ess = [], 1.0
    if given and len(present := np.flatnonzero(np.bincount(given[1], data.rows.sample_weight))) > 1:
        labels = given[0][present].tolist()
        min_ess = _in_the_environments(data, sources, given[1], labels, findings)
    dropped = np.array([finding.kind is not None for finding in findings])
    cost = cost_of_dropping(data.moments, data.n_targets, dropped[sources])
    return Diagnosis(dict(zip(names, findings, strict=True)), cost, min_ess, True, n_rows, labels)


def _in_the_rows(data: Data, sources: Array, n_values: Array) -> list[Finding]:
    """The two tests that need no environments."""
    costs = costs_of_dropping(data.moments, data.n_targets, sources)
    effects = HeldOut(data.moments[None], data.n_targets, sources, data.count).effects()[0]
    links = examine(data.thinned(), n_values)
    is_effect = effects_among(links, len(sources))

    def mimics(j: int, bent: Bent) -> bool:
        link = links[j][0] if j in links and links[j][0].is_mixed else None
        if link and link.misshapen():
            return False
        weakens = link and link.strength <= link.bars.strength
        return bent.within(
            MIMICS_LABELS if data.labels else MIMICS_IN_MOST_ROWS if weakens else MIMICS
        )

    outcome = Selection.of(data, sources, n_values).run(is_effect, mimics)
    findings = []
    for cost, effect, j in zip(costs, effects, np.unique(sources, True)[1].tolist(), strict=True):
        bent = None if np.isnan(outcome.bent_left[j]) else float(outcome.bent_left[j])
        left = float(outcome.left[j]) if outcome.left[j] != 1 else None
        finding = Finding(None, "", float(cost), float(effect), None, None, left, bent)
        if is_effect[j]:
            findings.append(_as_effect(finding, links[j][0]))
        elif outcome.stand_in[j] and cost <= _MOST_STAND_IN_COST:
            evidence = (
                f"{left:z.0%} of its coefficient is left in the centre of the data, and "
                f"{bent:z.0%} once the model has those terms"
            )
            findings.append(replace(finding, kind="stand-in", evidence=evidence))
        else:
            findings.append(replace(finding, evidence=_why_kept(j, links, outcome, n_values)))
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


def _why_kept(j: int, links: dict[int, Any], outcome: Any, n_values: Array) -> str:
    if outcome.stand_in[j]:
        return "in doubt: a stand-in, but costly to drop"
    if n_values[j] <= 2:
        return "too few values to test" if n_values[j] == 2 else "constant"
    return links[j][1] if j in links else "no sign of a changing link"


def _in_the_environments(
    data: Data, sources: Array, codes: Array, labels: list[Any], findings: list[Finding]
) -> float:
    """Add to the findings what leaving each environment out shows. Return the floor to use."""
    held = HeldOut(environment_moments(data.rows, codes), data.n_targets, sources, data.count)
    before = np.array([finding.kind is None for finding in findings])
    (kept, changes), (_, effects, errors) = held.drops(before), held.effects()
    for s, finding in enumerate(findings):
        seen = [k for k in range(len(labels)) if np.isfinite(effects[k, s])]
        finding = replace(
            finding,
            held_out_change=None if np.isnan(changes[s]) else float(np.expm1(changes[s])),
            effects={labels[k]: float(effects[k, s]) for k in seen},
            std_errors={labels[k]: float(errors[k, s]) for k in seen},
        )
        if before[s] and not kept[s]:
            evidence = f"without it their error is {-np.expm1(changes[s]):.1%} lower"
            finding = replace(finding, kind="environment", evidence=evidence)
        findings[s] = finding

    used, best, plain = kept[sources], (0.0, 1.0), held.errors(kept)
    for floor in _FLOORS if 1 < kept.sum() <= used.sum() <= _MOST_REWEIGHTED else ():
        X = data.rows.X[:, data.n_targets :][:, used]
        weights = decorrelating(Rows(X, data.rows.sample_weight), sources[used], floor)
        weighted = environment_moments(data.rows.weighted(weights).in_memory(), codes)
        if is_gain(gaps := held.errors(kept, weighted) - plain):
            best = min(best, (gaps.mean(), floor))
    return best[1]


def decorrelating(rows: Rows, sources: Array, min_ess: float) -> Array:
    weigher = Decorrelator(groups=sources, min_ess=min_ess, tol=1e-2, verbose=False)
    return weigher.fit(rows.X, sample_weight=rows.sample_weight).weights_
