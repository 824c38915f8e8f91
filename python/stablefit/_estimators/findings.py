"""Run the diagnosis's tests, and put their table of evidence into words.

There are three tests, and each gives one kind of finding:

- "effect": the column is an effect of the target, with a link that weakens in some of the rows.
- "stand-in": it only stands in for nonlinear terms of the other columns.
- "environment": predictions in held-out environments are better without it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stablefit._data.rows import Rows
from stablefit._estimators.diagnosis import Diagnosis, Finding, TradeOff
from stablefit._solvers.evidence import environments, limits
from stablefit._solvers.evidence.effects import EFFECT, find_effects
from stablefit._solvers.evidence.held_out import HeldOut
from stablefit._solvers.evidence.leaks import Leak
from stablefit._solvers.evidence.link import Link
from stablefit._solvers.evidence.selection import Selection
from stablefit._solvers.evidence.stand_ins import STAND_IN, mimics_target
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import Evidence
from stablefit._solvers.linear import cost_of_dropping, costs_of_dropping, environment_moments
from stablefit._utils.messages import some
from stablefit._utils.types import Array
from stablefit._weighers.decorrelator import Decorrelator

_NO_SIGN = "no sign of instability"
# Why a column is no effect of the target, by the check that cleared it.
_CLEARED_BY = {
    "correlation": _NO_SIGN,
    "tie": "tied to the other columns",
    "evidence": _NO_SIGN,
    "strength": "its link is strong throughout",
    "weak share": "its link is weak in most rows already",
    "joint tie": "tied to the other columns",
    "intercepts": "uneven, but only by skew",
    "curve": "uneven, but only by a curve",
    "skew": "uneven, but only by skew",
    "noise follows the target": "uneven, but only as the target varies",
    "weighted tie": "uneven, but tied to the other columns",
    "others predict": "in doubt: uneven, but as likely a cause",
    "price": "in doubt: uneven, but worth more than the evidence",
}
_LEAKS = {
    "values": "it predicts the target by itself",
    "range": "some of its values rule a class out",
    "steps": "it is the target cut into bands",
    "missing": "the target shows in where values are missing",
    "formula": "the target can be computed from it",
}


class GivenEnvironments(NamedTuple):
    labels: Array
    codes: Array  # each row's position among the labels


def find_unstable(
    data: StandardisedRows,
    sources: Array,
    given: GivenEnvironments | None,
    names: Sequence[Hashable],
    n_rows: int,
) -> Diagnosis:
    """`sources` gives each column of `data` its place among the `names`."""
    evidence = Evidence()
    findings = _test_pooled_rows(data, sources, evidence)
    labels, min_ess, trade_off = [], 1.0, None
    if given and len(present := np.bincount(given.codes, data.weights).nonzero()[0]) > 1:
        labels = given.labels[present].tolist()
        group_moments = environment_moments(data.rows, given.codes)
        held_out = HeldOut(group_moments, data.n_targets, sources, data.count)
        findings = _test_environments(held_out, labels, findings, evidence)
        kept = np.array([finding.kind is None for finding in findings])
        min_ess = _helpful_min_ess(data, held_out, given.codes, kept)
        if worst := environments.worst_case(held_out, kept):
            columns = [names[source] for source in worst.sources]
            trade_off = TradeOff(columns, worst.worst_change, worst.mean_change)
    dropped = np.array([finding.kind is not None for finding in findings])
    cost = cost_of_dropping(data.moments, data.n_targets, dropped[sources])
    by_name = {
        name: replace(finding, checks=evidence.of(j))
        for name, finding, j in zip(names, findings, _first_columns(sources), strict=True)
    }
    return Diagnosis(by_name, cost, min_ess, True, n_rows, labels, trade_off)


def _first_columns(sources: Array) -> list[int]:
    return np.unique(sources, return_index=True)[1].tolist()


def _test_pooled_rows(data: StandardisedRows, sources: Array, evidence: Evidence) -> list[Finding]:
    """The two tests that need no environments."""
    costs = costs_of_dropping(data.moments, data.n_targets, sources)
    sizes = HeldOut(data.moments[None], data.n_targets, sources, data.count).effects.pooled
    links = find_effects(data, evidence)
    is_effect = np.isin(np.arange(data.width), list(links))
    selection = Selection.by_default(data, sources)
    outcome = selection.run({STAND_IN: mimics_target}, evidence, excluded=is_effect)
    findings = []
    for cost, size, j in zip(costs, sizes, _first_columns(sources), strict=True):
        by_weights, by_terms = float(outcome.left[j]), outcome.nonlinear_left.get(j)
        finding = Finding(
            kind=None,
            evidence="",
            cost=float(cost),
            effect=float(size),
            left_by_weights=None if by_weights == 1 else by_weights,
            left_by_curves=by_terms,
        )
        if j in links:
            findings.append(_as_effect(finding, links[j]))
        elif outcome.stand_in[j]:
            words = (
                f"{by_weights:z.0%} of its coefficient is left in the centre of the data, and "
                f"{by_terms:z.0%} once the model has those terms"
            )
            findings.append(replace(finding, kind=STAND_IN, evidence=words))
        else:
            findings.append(replace(finding, evidence=_why_kept(data, j, evidence)))
    return findings


def _as_effect(finding: Finding, link: Link) -> Finding:
    how = "reversed" if link.strength < 0 else f"{link.strength:.0%} as strong"
    words = (
        f"in {link.weak_share:.0%} of them the link is {how} (evidence {link.evidence:,.0f}), and "
        "given the target it says nothing of the other columns"
    )
    share, strength = link.weak_share, link.strength
    return replace(finding, kind=EFFECT, evidence=words, weak_share=share, weak_strength=strength)


def _why_kept(data: StandardisedRows, column: int, evidence: Evidence) -> str:
    if (n_values := data.column_values[column]) <= 2:
        return "only two values, so not tested" if n_values == 2 else "constant"
    check = evidence.deciding(column, EFFECT)
    return _CLEARED_BY[check.name] if check else _NO_SIGN


def _test_environments(
    held_out: HeldOut, labels: list[Hashable], findings: list[Finding], evidence: Evidence
) -> list[Finding]:
    """The findings, updated by leaving each environment out in turn."""
    kept_so_far = np.array([finding.kind is None for finding in findings])
    kept, changes = environments.drop_harmful(held_out, kept_so_far, evidence)
    _, effects, errors = held_out.effects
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
            words = f"without it their error is {-np.expm1(changes[s]):.1%} lower"
            finding = replace(finding, kind=environments.ENVIRONMENT, evidence=words)
        updated.append(finding)
    return updated


def _helpful_min_ess(data: StandardisedRows, held_out: HeldOut, codes: Array, kept: Array) -> float:
    """The min_ess of decorrelating weights that lower the held-out error, or 1 if they do not."""
    used = kept[held_out.sources]
    differ = (
        environments.effects_differ(held_out, s).passed for s in np.flatnonzero(kept).tolist()
    )
    if kept.sum() < 2 or used.sum() > limits.MOST_SEARCHED or not any(differ):
        return 1.0
    rows = Rows(data.rows.X[:, data.n_targets :][:, used], data.rows.sample_weight)
    weights = decorrelating_weights(rows, held_out.sources[used], limits.MIN_ESS)
    weighted = environment_moments(data.rows.weighted(weights).in_memory(), codes)
    changes = held_out.errors(kept, weighted) - held_out.errors(kept)
    return limits.MIN_ESS if environments.held_out_gain(changes).passed else 1.0


def decorrelating_weights(rows: Rows, sources: Array, min_ess: float) -> Array:
    weigher = Decorrelator(groups=sources, min_ess=min_ess, tol=1e-2, verbose=False)
    return weigher.fit(rows.X, sample_weight=rows.sample_weight).weights_


def describe_leaks(leaks: list[Leak], names: Sequence[Hashable]) -> dict[Hashable, str]:
    """For each column of a leak, how it gives the target away."""
    words = {}
    for leak in leaks:
        for column in leak.columns:
            others = [names[j] for j in leak.columns if j != column]
            company = f"together with {some(others)}, " if others else ""
            words[names[column]] = f"{company}{_LEAKS[leak.how]} (R² {leak.r_squared:.3f})"
    return words
