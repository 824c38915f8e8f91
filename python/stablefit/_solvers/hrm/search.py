"""HRM's search, which alternates two steps until they agree.

`mixture` infers environments from the columns under suspicion. `gates` then chooses the columns to
exclude in those environments, and these are the next round's suspects. The set that this settles on
is dropped if it passes the test in `verdict`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stablefit._solvers.evidence import limits, mixture
from stablefit._solvers.evidence.effects import EFFECT, find_effects
from stablefit._solvers.evidence.link import SHAPE_CHECKS, Link
from stablefit._solvers.evidence.mixture import Environments
from stablefit._solvers.evidence.selection import Selection
from stablefit._solvers.evidence.stand_ins import (
    STAND_IN,
    TAKEN_OVER,
    explained_by_products,
    taken_over,
)
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import Check, Evidence, above
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.hrm.verdict import HRM, NOT_STAND_INS, Proposal
from stablefit._utils.types import Array


@dataclass
class Search:
    """The state of one search."""

    data: StandardisedRows
    sources: Array  # of each column
    eligible: list[int]  # the columns that may be dropped
    n_environments: int
    given_moments: Array | None = None  # the group moments, if the environments are given

    table: Evidence = field(default_factory=Evidence)
    evidence: dict[int, float] = field(default_factory=dict)  # each tested column's largest G
    accepted: list[Proposal] = field(default_factory=list)
    rejected: list[Proposal] = field(default_factory=list)
    _explored: set[tuple[frozenset[int], frozenset[int], bool]] = field(default_factory=set)
    _fits: dict[tuple[frozenset[int], frozenset[int]], Environments] = field(default_factory=dict)

    @property
    def kept(self) -> frozenset[int]:
        columns = frozenset(range(self.data.first, self.data.first + self.data.width))
        return columns.difference(*(proposal.columns for proposal in self.accepted))

    def run(self, *, feedback: bool) -> None:
        """Find the unstable columns. Without `feedback` there is only one round."""
        infers = feedback and self.given_moments is None
        if infers and self.eligible:
            self._drop_effects()
        # An effect that also follows a cause shows its environments only in its residuals on the
        # other columns. The second, conditional stage looks at those.
        for conditional in (False, True) if feedback else (False,):
            candidates = self._candidates(conditional)
            singles = ([j] for j in candidates[: limits.MOST_STARTS])
            for start in [candidates, *singles] if infers else [self.eligible]:
                self._try(start, candidates, conditional, feedback)

    def _drop_effects(self) -> None:
        """The diagnosis finds a lone effect of the target more surely than the gates do."""
        if effects := {self.data.first + j for j in find_effects(self.data, self.table)}:
            self.evidence |= {j: self._environments({j}, False).evidence for j in effects}
            self.accepted.append(self._proposal(effects, self._environments(effects, False)))

    def _candidates(self, conditional: bool) -> list[int]:
        """The columns whose own links differ between environments, the clearest first."""
        columns = sorted(self.kept.intersection(self.eligible))
        evidence = {j: self._environments({j}, conditional).evidence for j in columns}
        self.evidence |= {j: max(G, self.evidence.get(j, G)) for j, G in evidence.items()}
        columns.sort(key=lambda j: -evidence[j])
        test = "conditional candidate" if conditional else "candidate"
        return [j for j in columns if self._judge([j], test, self._link_checks(j, conditional))]

    def _link_checks(self, column: int, conditional: bool) -> Iterator[Check]:
        environments = self._environments({column}, conditional)
        yield above("evidence", environments.evidence, limits.LEAST_EVIDENCE)
        if self.given_moments is not None:
            return
        earlier = self.table.deciding(column - self.data.first, EFFECT)
        if earlier and earlier.name in SHAPE_CHECKS and not conditional:
            yield earlier
        data = self.data.without_placeholder(column)
        view = mixture.column_view(
            data, column, sorted(self.kept - {column}) if conditional else []
        )
        if data is self.data and self.n_environments == 2 and data.n_targets == 1:
            # The mixture at hand clears most columns, and only the others need a thorough fit.
            yield from Link(view, environments.view_odds).shape_checks(slopes_suffice=True)
        link = Link(view)
        yield above("evidence", link.evidence, limits.LEAST_EVIDENCE)
        yield from link.shape_checks(slopes_suffice=True)

    def _judge(self, columns: Collection[int], test: str, checks: Iterator[Check]) -> bool:
        return self.table.judge([j - self.data.first for j in columns], test, checks)

    def _environments(self, columns: Collection[int], conditional: bool) -> Environments:
        """Fit the columns' links in each environment. Fits are cached."""
        regressors = self.kept.difference(columns) if conditional else frozenset()
        key = frozenset(columns), regressors
        if key not in self._fits:
            view = mixture.view(self.data, sorted(columns), sorted(regressors))
            if self.given_moments is None:
                self._fits[key] = mixture.latent(view, self.n_environments)
            else:
                self._fits[key] = mixture.known(view, self.given_moments)
        return self._fits[key]

    def _gates(self, environments: Environments) -> Gates:
        data, group_moments = self.data, self.given_moments
        if group_moments is None:
            assert environments.odds is not None
            group_moments = data.split(data.rows.X, data.moments, environments.odds)
        return Gates(group_moments, data.n_targets)

    def _proposal(self, columns: Collection[int], environments: Environments) -> Proposal:
        gates = self._gates(environments)
        return Proposal(self.data, frozenset(columns), self.kept, environments, gates)

    @cached_property
    def _stand_ins(self) -> set[int]:
        data, tests = self.data, {STAND_IN: explained_by_products}
        if data.labels:
            tests[TAKEN_OVER] = taken_over
        selection = Selection.by_default(data, self.sources)
        dropped = ~np.isin(data.first + np.arange(data.width), list(self.kept))
        found = selection.run(tests, self.table, excluded=dropped).stand_in
        return set((data.first + np.flatnonzero(found)).tolist())

    def _passes(self, proposal: Proposal) -> bool:
        return self._judge(proposal.columns, HRM, proposal.checks(lambda: self._stand_ins))

    def _try(
        self, start: list[int], candidates: list[int], conditional: bool, feedback: bool
    ) -> None:
        """Alternate the two steps from the suspects in `start`, and judge the set they end on."""
        suspects, droppable = self.kept.intersection(start), self.kept.intersection(candidates)
        if not suspects or not droppable:
            return
        tried = set()
        while suspects not in tried:
            if (state := (suspects, self.kept, conditional)) in self._explored:
                return  # an earlier start led here, and nothing came of it
            self._explored.add(state)
            tried.add(suspects)
            environments = self._environments(suspects, conditional)
            gates = self._gates(environments)
            if not (suspects := gates.columns_to_exclude(self.kept, droppable)):
                return
            if not feedback:
                break
        proposal = Proposal(self.data, suspects, self.kept, environments, gates)
        if self._passes(proposal):
            self.accepted.append(self._pruned(proposal, conditional) if feedback else proposal)
            return
        self.rejected.append(proposal)
        deciding = self.table.deciding(min(suspects) - self.data.first, HRM)
        if deciding and deciding.name == NOT_STAND_INS and (fewer := suspects & self._stand_ins):
            smaller = self._proposal(fewer, self._environments(fewer, conditional))
            if self._passes(smaller):
                self.accepted.append(smaller)

    def _pruned(self, proposal: Proposal, conditional: bool) -> Proposal:
        """Take a column out of the proposal if it is useful and the others pass without it."""
        for column in sorted(proposal.columns, key=self.evidence.__getitem__):
            if fewer := proposal.columns - {column}:
                smaller = self._proposal(fewer, self._environments(fewer, conditional))
                useful = 1 + proposal.cost > (1 + limits.USEFUL) * (1 + smaller.cost)
                if useful and self._passes(smaller):
                    proposal = smaller
        return proposal
