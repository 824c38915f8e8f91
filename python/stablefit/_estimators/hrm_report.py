"""What HRM's search found, for each column and each environment."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablefit._data.schema import Schema
from stablefit._solvers.evidence import limits
from stablefit._solvers.hrm.search import Search
from stablefit._solvers.linear import costs_of_dropping
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.types import Array


class Verdict(NamedTuple):
    kept: bool
    evidence: float | None
    cost: float
    instability_left: float | None


@dataclass(frozen=True, repr=False)
class HRMReport(Displayed):
    """What HRM found.

    Attributes
    ----------
    summary : str
    environment_sizes : dict
        From each environment to its number of rows.
    columns : dict
        From each column's name to a tuple with these fields.

        - ``kept``
        - ``evidence``: G, the gain in twice the log-likelihood from letting the column's link to
          the target differ between environments, less a BIC penalty. It may be dropped
          above 10. None if it was not tested.
        - ``cost``: the relative rise in the training mean squared error without it. For columns
          dropped together, that of the set.
        - ``instability_left``: the share of the disagreement between environments that remains
          without it. None if dropping it was never proposed.
    """

    summary: str
    environment_sizes: dict[Hashable, int]
    columns: dict[str, Verdict]

    def _lines(self) -> list[str]:
        return [self.summary]

    def _tables(self) -> list[TextTable]:
        columns = [("Column", "", "evidence", "cost", "instability left")]
        columns += [
            (
                name,
                "kept" if verdict.kept else "DROPPED",
                "-" if verdict.evidence is None else f"{verdict.evidence:z,.0f}",
                f"{verdict.cost:+z,.1%}",
                "-" if verdict.instability_left is None else f"{verdict.instability_left:.1%}",
            )
            for name, verdict in self.columns.items()
        ]
        sizes = [(str(label), f"{size:,}") for label, size in self.environment_sizes.items()]
        return [columns, [("Environment", "rows"), *sizes]] if len(sizes) > 1 else [columns]


def describe(title: str, search: Search, schema: Schema, labels: Array) -> HRMReport:
    """`labels` has each row's environment."""
    data, verdicts = search.data, {}
    used = np.array(sorted(search.kept), np.intp)
    places, costs = np.r_[: data.first, used], np.zeros(len(schema.columns))
    if len(used):
        sources, codes = np.unique(schema.sources[used - data.first], return_inverse=True)
        costs[sources] = costs_of_dropping(
            data.moments[np.ix_(places, places)], data.n_targets, codes
        )
    for source, name in enumerate(schema.columns):
        own = set((np.flatnonzero(schema.sources == source) + 1 + data.n_targets).tolist())
        kept = own <= search.kept
        # The proposal that dropped the column, or else the smallest that was rejected.
        proposals = [p for p in (search.rejected if kept else search.accepted) if own <= p.columns]
        proposal = min(proposals, key=lambda p: len(p.columns), default=None)
        cost = proposal.cost if proposal and not kept else float(costs[source])
        left = proposal.instability_left if proposal else None
        verdicts[name] = Verdict(kept, search.evidence.get(min(own)), max(cost, 0.0), left)

    dropped = sum(not verdict.kept for verdict in verdicts.values())
    if dropped:
        summary = (
            f"dropped {dropped} of {len(verdicts)} columns, whose link to the target differs "
            "between environments. That alone does not show that they are not causes."
        )
    elif not data.testable:
        summary = "too few rows, or a constant target, so no search was made. All columns are kept."
    elif max(search.evidence.values(), default=0) > limits.LEAST_EVIDENCE:
        summary = "no heterogeneity was found that dropping columns would remove. All are kept."
    else:
        summary = "no heterogeneity was found. All columns are kept."
    values, sizes = np.unique(labels, return_counts=True)
    by_label = dict(zip(values.tolist(), sizes.tolist(), strict=True))
    return HRMReport(f"{title}: {summary}", by_label, verdicts)
