"""The two steps in turn, and the test that a set of columns must pass to be dropped."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from stablefit._solvers.hrm import mixture
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.hrm.mixture import Data, Environments
from stablefit._utils.types import Array

_LEAST_SHARE = 0.02  # a smaller latent environment is a handful of outliers
_INSIGNIFICANT = 6  # as a chi-square, for each column
_MAX_ROUNDS = 5
_MAX_STARTS = 10


@dataclass(frozen=True)
class Bar:
    least_evidence: float
    highest_price: float  # the most log-likelihood that dropping may cost, over the evidence


FOR_VALUES = Bar(10, 3)
# Given a label, even a cause is not quite normal, and an effect carries more of what is known.
FOR_LABELS = Bar(30, 7)


@dataclass(frozen=True)
class Trial:
    """What dropping `columns` would cost, and what it would cure."""

    columns: frozenset[int]
    environments: Environments
    cost: float  # c: the relative rise of the pooled loss
    instability_left: float  # ρ: Q without the columns over Q with them
    accepted: bool


@dataclass
class Search:
    data: Data
    kept: set[int]
    eligible: list[int]
    n_environments: int
    bar: Bar
    known_parts: Array | None = None  # given environments' shares times their moments

    evidence: dict[int, float] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    _fits: dict[tuple[frozenset[int], frozenset[int]], Environments] = field(default_factory=dict)

    def run(self, *, feedback: bool) -> None:
        """Take the unstable columns out of `kept`."""
        # A column that also follows a cause shows its environments only once that is removed.
        for conditional in (False, True) if feedback else (False,):
            gains = {
                j: self._find({j}, conditional).evidence for j in self.eligible if j in self.kept
            }
            for j, gain in gains.items():
                self.evidence[j] = max(gain, self.evidence.get(j, gain))
            candidates = sorted(
                (j for j in gains if gains[j] > self.bar.least_evidence), key=lambda j: -gains[j]
            )
            starts = [candidates, *([j] for j in candidates[:_MAX_STARTS])]
            for start in starts if feedback and self.known_parts is None else [self.eligible]:
                self._try(start, candidates, conditional, _MAX_ROUNDS if feedback else 1)

    def _find(self, columns: Collection[int], conditional: bool) -> Environments:
        key = frozenset(columns), frozenset(self.kept.difference(columns) if conditional else ())
        if key not in self._fits:
            matrix = mixture.view(self.data, *map(sorted, key))
            if self.known_parts is None:
                self._fits[key] = mixture.latent(self.data, matrix, self.n_environments)
            else:
                self._fits[key] = mixture.known(self.data, self.known_parts, matrix)
        return self._fits[key]

    def _gates(self, environments: Environments) -> Gates:
        data, parts = self.data, self.known_parts
        if parts is None:
            assert environments.odds is not None
            parts = data.split(data.rows.X, data.moments, environments.odds)[0]
        return Gates(parts, data.n_targets)

    def _try(self, start: list[int], candidates: list[int], conditional: bool, rounds: int) -> None:
        closed, open_ones = (
            frozenset(self.kept.intersection(start)),
            self.kept.intersection(candidates),
        )
        if not closed or not open_ones:
            return
        for _ in range(rounds):
            environments = self._find(closed, conditional)
            gates = self._gates(environments)
            previous, closed = closed, gates.close(self.kept, open_ones)
            if not closed:
                return
            if closed == previous:
                break
        trial = self._judge(closed, environments, gates, conditional)
        if trial.accepted and rounds > 1:
            trial = self._prune(trial, conditional)
        self.trials.append(trial)
        if trial.accepted:
            self.kept -= trial.columns

    def _judge(
        self, columns: frozenset[int], found: Environments, gates: Gates, conditional: bool
    ) -> Trial:
        """The gates close on much that is not heterogeneity, such as outliers or a curved truth."""
        count, rest, latent = self.data.count, self.kept - columns, self.known_parts is None
        (loss, spread), (loss_without, spread_without) = gates.scores(self.kept), gates.scores(rest)
        cost, left = loss_without / loss - 1, spread_without / max(spread, 1e-300)
        # Sampling alone leaves this much of Q, which matters on few rows.
        chance = loss_without * (len(gates.shares) - 1) * (len(rest) + 2) / count
        beyond_chance = (spread_without - chance) / max(spread, 1e-300)
        price = count * math.log1p(cost) / max(found.evidence, 1)  # likelihood lost, over G
        if found.evidence <= self.bar.least_evidence or (
            latent and gates.shares.min() < _LEAST_SHARE
        ):
            accepted = False
        elif cost <= 0.02 and count * cost <= _INSIGNIFICANT * len(columns):
            accepted = not conditional or beyond_chance <= 0.25
        elif gates.acts_as_cause(self.kept, rest):
            accepted = False
        elif not latent or cost <= 0.02:
            accepted = beyond_chance <= 0.25 and price <= 5
        else:
            accepted = (
                (cost <= 0.25 and left <= 0.25 and price <= 8)
                or (left <= 0.05 and price <= self.bar.highest_price)
                or (beyond_chance <= 0.05 and price <= 2)
            )
        return Trial(columns, found, cost, left, accepted)

    def _prune(self, trial: Trial, conditional: bool) -> Trial:
        """Keep each useful column without which the others still pass."""
        for column in sorted(trial.columns, key=lambda j: self.evidence[j]):
            if fewer := trial.columns - {column}:
                found = self._find(fewer, conditional)
                other = self._judge(fewer, found, self._gates(found), conditional)
                if other.accepted and 1 + trial.cost > 1.02 * (1 + other.cost):
                    trial = other
        return trial
