"""HRM's search, which alternates two steps until they agree.

`mixture` infers environments from the columns under suspicion. `gates` then chooses the columns to
exclude in those environments, and these are the next round's suspects. The set that this settles on
is dropped if it passes the test in `verdict`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from stablefit._solvers.hrm import mixture
from stablefit._solvers.hrm.effects import Link
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.hrm.mixture import Environments
from stablefit._solvers.hrm.standardised import StandardisedRows
from stablefit._solvers.hrm.verdict import SMALL_COST, Case, Thresholds
from stablefit._utils.types import Array

_MAX_ROUNDS = 5
_MAX_STARTS = 10


@dataclass(frozen=True)
class Trial:
    """A proposal to drop `columns`: what it would cost, and how much instability would be left."""

    columns: frozenset[int]
    environments: Environments
    cost: float  # c: the relative rise of the pooled loss
    instability_left: float  # ρ: Q without the columns over Q with them
    accepted: bool


@dataclass
class Search:
    """The state of one search. Columns are positions in u."""

    data: StandardisedRows
    kept: set[int]
    eligible: list[int]  # the columns that may be dropped
    n_environments: int
    thresholds: Thresholds
    given_moments: Array | None = None  # the group moments, if the environments are given
    # Finds the stand-ins for nonlinear terms. It is slow, so it is called only when needed.
    stand_ins: Callable[[], set[int]] = set

    evidence: dict[int, float] = field(default_factory=dict)  # each tested column's largest G
    trials: list[Trial] = field(default_factory=list)
    _fits: dict[tuple[frozenset[int], frozenset[int]], Environments] = field(default_factory=dict)

    def run(self, *, feedback: bool) -> None:
        """Take the unstable columns out of `kept`. Without `feedback` there is only one round."""
        latent = self.given_moments is None
        # An effect that also follows a cause shows its environments only in its residuals on the
        # other columns. The second, conditional stage looks at those.
        for conditional in (False, True) if feedback else (False,):
            evidence = {
                j: self._environments({j}, conditional).evidence
                for j in self.eligible
                if j in self.kept
            }
            for j, value in evidence.items():
                self.evidence[j] = max(value, self.evidence.get(j, value))
            candidates = [j for j in evidence if evidence[j] > self.thresholds.least_evidence]
            candidates.sort(key=lambda j: -evidence[j])
            if latent:
                candidates = [j for j in candidates if not self._is_artefact(j, conditional)]
            starts = [candidates, *([j] for j in candidates[:_MAX_STARTS])]
            for start in starts if feedback and latent else [self.eligible]:
                self._try(start, candidates, conditional, _MAX_ROUNDS if feedback else 1)

    def _environments(self, columns: Collection[int], conditional: bool) -> Environments:
        """Fit the columns' links in each environment. Fits are cached."""
        regressors = self.kept.difference(columns) if conditional else set()
        key = frozenset(columns), frozenset(regressors)
        if key not in self._fits:
            view = mixture.view(self.data, sorted(key[0]), sorted(regressors))
            if self.given_moments is None:
                self._fits[key] = mixture.latent(view, self.n_environments)
            else:
                self._fits[key] = mixture.known(view, self.given_moments)
        return self._fits[key]

    def _is_artefact(self, column: int, conditional: bool) -> bool:
        """Whether the column's mixture reflects only skew, curvature or heteroscedasticity."""
        given = sorted(self.kept - {column}) if conditional else []
        # The cached mixture settles most columns. Only the others get a thorough fit, from None.
        starts: list[Array | None] = [None]
        if self.n_environments == 2:
            starts.insert(0, self._environments({column}, conditional).view_odds)
        links = (Link.of(self.data, column, given, odds) for odds in starts)
        return any(link.artefact(allow_slope_change=True) for link in links)

    def _gates(self, environments: Environments) -> Gates:
        data, group_moments = self.data, self.given_moments
        if group_moments is None:
            assert environments.odds is not None
            group_moments = data.split(data.rows.X, data.moments, environments.odds)
        return Gates(group_moments, data.n_targets)

    def _try(self, start: list[int], candidates: list[int], conditional: bool, rounds: int) -> None:
        """Alternate the two steps from the suspects in `start`, and judge the set they end on."""
        suspects = frozenset(self.kept.intersection(start))
        droppable = self.kept.intersection(candidates)
        if not suspects or not droppable:
            return
        for _ in range(rounds):
            environments = self._environments(suspects, conditional)
            gates = self._gates(environments)
            previous, suspects = suspects, gates.columns_to_exclude(self.kept, droppable)
            if not suspects:
                return
            if suspects == previous:
                break
        trial = self._judge(suspects, environments, gates, conditional)
        if trial.accepted and rounds > 1:
            trial = self._prune(trial, conditional)
        self.trials.append(trial)
        if trial.accepted:
            self.kept -= trial.columns

    def _judge(
        self, columns: frozenset[int], environments: Environments, gates: Gates, conditional: bool
    ) -> Trial:
        count, rest = self.data.count, self.kept - columns
        latent = self.given_moments is None
        loss, instability = gates.scores(self.kept)
        loss_without, instability_without = gates.scores(rest)
        cost = loss_without / loss - 1
        instability = max(instability, 1e-300)
        # Sampling error alone leaves this much of Q, which matters on few rows.
        by_chance = loss_without * (len(gates.shares) - 1) * (len(rest) + 2) / count
        case = Case(
            evidence=environments.evidence,
            least_share=gates.shares.min(),
            cost=cost,
            chi_square=count * cost / len(columns),
            left=instability_without / instability,
            beyond_chance=(instability_without - by_chance) / instability,
            price=count * math.log1p(cost) / max(environments.evidence, 1),
            acts_as_cause=gates.acts_as_cause(self.kept, rest),
            latent=latent,
            conditional=conditional,
        )
        accepted = case.passes(self.thresholds)
        if accepted and latent and not case.insignificant:
            # If the rows were selected on a stand-in, the causes' links look like mixtures too.
            # So while there is a stand-in, only a set that includes one may be dropped.
            stand_ins = self.stand_ins() & self.kept
            accepted = not stand_ins or bool(columns & stand_ins)
        return Trial(columns, environments, cost, case.left, accepted)

    def _prune(self, trial: Trial, conditional: bool) -> Trial:
        """Take a column out of the proposal if it is useful and the others pass without it."""
        for column in sorted(trial.columns, key=lambda j: self.evidence[j]):
            if fewer := trial.columns - {column}:
                environments = self._environments(fewer, conditional)
                smaller = self._judge(fewer, environments, self._gates(environments), conditional)
                if smaller.accepted and 1 + trial.cost > (1 + SMALL_COST) * (1 + smaller.cost):
                    trial = smaller
        return trial
