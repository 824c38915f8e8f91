"""The two steps in turn."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from stablefit._solvers.hrm import mixture
from stablefit._solvers.hrm.effects import Link
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.hrm.mixture import Data, Environments
from stablefit._solvers.hrm.verdict import SMALL_COST, Bar, Case
from stablefit._utils.types import Array

_MAX_ROUNDS = 5
_MAX_STARTS = 10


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
    stand_ins: Callable[[], set[int]] = set  # the columns that stand in for others' bends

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
            if self.known_parts is None:
                candidates = [j for j in candidates if not self._misshapen(j, conditional)]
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

    def _misshapen(self, column: int, conditional: bool) -> bool:
        """Whether skew, a curve or uneven noise is all that the mixture has found."""
        given = sorted(self.kept - {column}) if conditional else []
        # The mixture at hand settles most columns. A thorough fit is asked only about the others.
        at_hand = [self._find({column}, conditional).seen_odds] if self.n_environments == 2 else []
        links = (Link.of(self.data, column, given, odds) for odds in [*at_hand, None])
        return any(link.misshapen(may_tilt=True) for link in links)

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
        count, rest, latent = self.data.count, self.kept - columns, self.known_parts is None
        (loss, spread), (loss_without, spread_without) = gates.scores(self.kept), gates.scores(rest)
        cost, spread = loss_without / loss - 1, max(spread, 1e-300)
        # Sampling alone leaves this much of Q, which matters on few rows.
        chance = loss_without * (len(gates.shares) - 1) * (len(rest) + 2) / count
        case = Case(
            evidence=found.evidence,
            least_share=gates.shares.min(),
            cost=cost,
            chi_square=count * cost / len(columns),
            left=spread_without / spread,
            beyond_chance=(spread_without - chance) / spread,
            price=count * math.log1p(cost) / max(found.evidence, 1),
            acts_as_cause=gates.acts_as_cause(self.kept, rest),
            latent=latent,
            conditional=conditional,
        )
        accepted = case.passes(self.bar)
        if accepted and latent and not case.insignificant:
            # Rows that were selected on a stand-in make the causes' links look mixed too.
            stand_ins = self.stand_ins() & self.kept
            accepted = not stand_ins or bool(columns & stand_ins)
        return Trial(columns, found, cost, case.left, accepted)

    def _prune(self, trial: Trial, conditional: bool) -> Trial:
        """Keep each useful column without which the others still pass."""
        for column in sorted(trial.columns, key=lambda j: self.evidence[j]):
            if fewer := trial.columns - {column}:
                found = self._find(fewer, conditional)
                other = self._judge(fewer, found, self._gates(found), conditional)
                if other.accepted and 1 + trial.cost > (1 + SMALL_COST) * (1 + other.cost):
                    trial = other
        return trial
