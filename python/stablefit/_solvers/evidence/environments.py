"""The tests for given environments: what lowers the error in those that are left out?"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.held_out import HeldOut
from stablefit._solvers.evidence.table import Check, Evidence, above, critical_chi_square
from stablefit._solvers.hrm.gates import Gates
from stablefit._utils.types import Array

ENVIRONMENT = "environment"


def effects_differ(held_out: HeldOut, source: int) -> Check:
    """Cochran's test that the source's effect within the environments is not the pooled one."""
    pooled, within, std_errors = held_out.effects
    z = (within[:, source] - pooled[source]) / std_errors[:, source]
    z = z[np.isfinite(z)]
    return above("effects differ", z @ z, critical_chi_square(len(z) - 1))


def held_out_gain(changes: Array) -> Check:
    """Whether these changes in log error, one for each held-out environment, are worth having."""
    std_error = changes.std(ddof=1) / math.sqrt(len(changes))
    limit = limits.HELD_OUT_GAIN + limits.HELD_OUT_Z * std_error
    return above("held-out gain", -changes.mean(), limit)


def _checks(held_out: HeldOut, source: int, changes: Array) -> Iterator[Check]:
    yield effects_differ(held_out, source)
    _, within, std_errors = held_out.effects
    z = np.nan_to_num(within[:, source] / std_errors[:, source])
    if min(z.max(), -z.min()) > math.sqrt(critical_chi_square()):
        # Dropping a column whose effect changes sign gains much in some environments and loses in
        # the others, so the spread of the changes is no reason for doubt.
        yield above("held-out gain", -changes.mean(), limits.REVERSAL_GAIN)
    else:
        yield held_out_gain(changes)


def drop_harmful(held_out: HeldOut, kept: Array, evidence: Evidence) -> tuple[Array, Array]:
    """Backward elimination, for as long as dropping a source lowers the held-out error.

    Returns flags for the sources that are left, and for each source the mean change in log error
    from dropping it when that was last tried, or NaN if it never was.
    """
    kept, mean_changes = kept.copy(), np.full(len(kept), np.nan)
    while kept.sum() > 1:
        sources = np.flatnonzero(kept).tolist()
        errors = held_out.without_each(kept, sources)
        changes = dict(zip(sources, errors[1:] - errors[0], strict=True))
        mean_changes[sources] = [changes[source].mean() for source in sources]
        for source in sorted(sources, key=mean_changes.__getitem__):
            column = int(np.searchsorted(held_out.sources, source))
            if evidence.judge([column], ENVIRONMENT, _checks(held_out, source, changes[source])):
                kept[source] = False
                break
        else:
            break
    return kept, mean_changes


class WorstCase(NamedTuple):
    """Sources without which the worst held-out environment does better."""

    sources: list[int]
    worst_change: float  # relative, in the RMSE
    mean_change: float


def worst_case(held_out: HeldOut, kept: Array) -> WorstCase | None:
    """Try each source whose effect differs, and the set of those that HRM's gates would drop."""
    sources = [s for s in np.flatnonzero(kept).tolist() if effects_differ(held_out, s).passed]
    if not sources or kept.sum() < 2:
        return None
    plain, *without = held_out.without_each(kept, sources)
    proposals = [([source], errors) for source, errors in zip(sources, without, strict=True)]
    if kept[held_out.sources].sum() <= limits.MOST_SEARCHED:
        dropped = _dropped_by_gates(held_out, kept, sources)
        proposals.append((dropped, held_out.errors(kept & ~np.isin(range(len(kept)), dropped))))
    dropped, errors = min(proposals, key=lambda proposal: proposal[1].max())
    # The log of an RMSE over n rows has a variance of about 1 / 2n.
    n_rows = held_out.count * held_out.group_moments[plain.argmax(), 0, 0]
    by_chance = math.sqrt(critical_chi_square() / (2 * n_rows))
    if plain.max() - errors.max() <= max(limits.WORST_GAIN, by_chance):
        return None
    mean_change = np.exp(errors).mean() / np.exp(plain).mean() - 1
    return WorstCase(dropped, math.expm1(errors.max() - plain.max()), float(mean_change))


def _dropped_by_gates(held_out: HeldOut, kept: Array, candidates: list[int]) -> list[int]:
    first, sources = 1 + held_out.n_targets, held_out.sources
    numeric = np.bincount(sources)[sources] == 1
    excluded = Gates(held_out.group_moments, held_out.n_targets).columns_to_exclude(
        (first + np.flatnonzero(kept[sources])).tolist(),
        (first + np.flatnonzero(np.isin(sources, candidates) & numeric)).tolist(),
    )
    return sorted(int(sources[place - first]) for place in excluded)
