"""Which columns are effects of the target, with a link that weakens in a hidden environment.

The hypothesis is x = a + bₖy + noise of size σₖ, in environments k that nothing else in the row
reveals. A mixture alone does not show that: skew, a curve, or noise that grows with y all pass for
two environments. So each consequence of the hypothesis is checked, and one failure clears the
column. The checks are score tests, which compare a sum over the rows with its own spread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtri, expit

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._solvers.hrm import mixture
from stablefit._solvers.hrm.mixture import Data
from stablefit._solvers.linear import cost_of_dropping, costs_of_dropping
from stablefit._utils.types import Array


@dataclass(frozen=True)
class Bars:
    """What a column must clear. Gains are of twice the log-likelihood, for each row."""

    evidence: float = 20  # G
    gain: float = 0.06  # which mildly heavy tails do not reach, however many rows there are
    share: float = 0.03  # a smaller environment is a handful of outliers
    minority: float = 0.5  # if the weak one is larger, the pooled model already allows for it
    strength: float = 0.45  # the weak environment's signal-to-noise ratio over the strong one's
    price: float = 5  # the log-likelihood that dropping loses, over the gain
    cost: float = 30  # of all effects together. Whether to lose a near copy is the user's choice
    level: float = 0.25  # the gap between the environments' levels, in deviations, beyond chance
    clear_lead: float = 0.09  # the gain of "effect" over "cause" that needs no other support
    lost_lead: float = 0.03  # and that of "cause" over "effect" that overrules it
    # A check fails if it is significant at `chance`, after forgiving this share of its variance.
    chance: float = 1e-4
    curve: float = 0.002
    skew: float = 0.005
    bypass: float = 0.003
    sorting: float = 0.06  # environments may differ somewhat in their targets


BARS = Bars()
LEAST_VALUES = 12  # a mixture of normals says nothing about a column with fewer
_DEVIATIONS = 3.5  # standard errors that chance does not reach
_SAME_NOISE, _TILT = 1.2, 0.5


class Link:
    """How some values, one for each row, follow the target in two environments."""

    def __init__(
        self, data: Data, values: Array, bars: Bars = BARS, odds: Array | None = None
    ) -> None:
        """`odds`, on (1, targets, values), are those of a mixture that was fitted already."""
        self.data, self.bars = data, bars
        targets = data.rows.X[:, : data.n_targets]
        self._lead = np.column_stack([np.ones(len(values)), targets])
        # With noise of variance 1, the mixture's floor on variances suits a link of any strength.
        scale = math.sqrt(data.rows.mean_and_variance(self._beyond_target(values))[1] + 1e-8)
        self._values = values / scale
        own = _narrow(data, targets, self._values)
        units = np.r_[np.ones(self._lead.shape[1]), scale]
        starts = 3 if odds is None else odds * np.outer(units, units)
        found = mixture.latent(own, np.eye(len(units)), 2, starts)
        assert found.odds is not None
        self.evidence, self.gain = found.evidence, found.gain
        parts = own.split(own.rows.X, own.moments, found.odds)[0]
        self._shares, self._own, self._odds = parts[:, 0, 0], own, found.odds[0]
        # For each environment, its standardised noise as a linear map of (1, targets, values).
        self._maps = _native.components(parts, 1 + data.n_targets)[0][:, :, 0]
        signals = -self._maps[:, 1:-1] @ own.moments[1:-1, -1]  # along the pooled slope
        self.weak_share = float(self._shares[signals.argmin()])
        self.strength = max(-1.0, float(signals.min() / max(signals.max(), 1e-12)))

    @classmethod
    def of(cls, data: Data, column: int, given: Sequence[int], odds: Array | None = None) -> "Link":
        """For a column of u, less its regression on others."""
        return cls(data, data.rows.X @ mixture.view(data, [column], given)[1:, -1], odds=odds)

    @property
    def is_mixed(self) -> bool:
        return self.evidence > self.bars.evidence and self.gain > self.bars.gain

    @property
    def tilts(self) -> bool:
        """Whether the environments have the same noise and other slopes, which skew does not do."""
        deviations = 1 / self._maps[:, -1]
        slopes = self._maps[:, 1:-1] * deviations[:, None]
        alike = deviations.max() < _SAME_NOISE * deviations.min()
        return bool(alike and np.linalg.norm(slopes[0] - slopes[1]) > _TILT * deviations.max())

    @cached_property
    def _rows(self) -> tuple[Array, Array, Array]:
        """For each row: each environment's probability and noise, and the score of the level."""
        first = expit(_native.row_scores(self._own.rows.X, None, self._odds))
        odds = np.column_stack([first, 1 - first])
        noise = np.column_stack([self._lead, self._values]) @ self._maps.T
        return odds, noise, ((odds * noise) @ self._maps[:, -1])[:, None]

    def _shows(self, terms: Array, forgiven: float) -> bool:
        """Whether terms that should each have a mean of 0 do not."""
        moments = Rows(terms, self.data.rows.sample_weight).moments()
        solution, _, rank, _ = np.linalg.lstsq(moments[1:, 1:], moments[0, 1:], 1e-10)
        excess = self.data.count * (moments[0, 1:] @ solution - forgiven)
        return bool(rank and excess > chdtri(rank, self.bars.chance))

    def _beyond_target(self, values: Array) -> Array:
        lead, weights = self._lead, self.data.rows.sample_weight
        left = lead.T if weights is None else lead.T * weights
        return values - lead @ np.linalg.lstsq(left @ lead, left @ values, 1e-10)[0]

    def misshapen(self, *, may_tilt: bool = False) -> str | None:
        """Why the mixture is only the shape of the noise, if it is.

        With `may_tilt`, environments that `tilts` holds for may differ in their levels too.
        """
        bars, lead, (odds, noise, score) = self.bars, self._lead, self._rows
        deviations = 1 / self._maps[:, -1]
        gap = np.ptp(self._maps[:, 0] * deviations) / max(*deviations, 1)
        chance = _DEVIATIONS / math.sqrt(self.data.count * self._shares.min() + 1e-9)
        if gap > bars.level + chance and not (may_tilt and self.tilts):
            return "uneven, but only by skew"
        graded = lead[:, 1:]
        if not self.data.labels:
            bent = self._beyond_target(np.tanh(lead[:, 1:]).repeat(3, axis=1).cumprod(axis=1))
            if self._shows(score * bent, bars.curve):
                return "uneven, but only by a curve"
            # By ranks, or the few largest targets of a skewed one would hide the rest.
            index = np.unique(lead[:, 1], return_inverse=True)[1]
            mass = np.bincount(index, self.data.rows.sample_weight)
            ranks = ((2 * np.cumsum(mass) - mass) / mass.sum() - 1)[index]
            graded = np.column_stack([ranks, ranks**2 - 1 / 3])
        # This is odd in z, and for normal noise it is unrelated to z.
        lopsided = odds * (np.sin(noise) - math.exp(-0.5) * noise.clip(-4, 4))
        if self._shows((lopsided[:, :, None] * lead[:, None]).reshape(len(lead), -1), bars.skew):
            return "uneven, but only by skew"
        if self._shows((odds[:, :1] - self._shares[0]) * graded, bars.sorting):
            return "uneven, but only as the target varies"
        return None

    def objection(self, column: int, cost: float) -> str | None:
        """Why these values, a column of u, are no unstable effect. None if they are one.

        `cost` is the relative rise in squared error without the column.
        """
        bars, data = self.bars, self.data
        if not self.is_mixed:
            return "no sign of a changing link"
        if self._shares.min() < bars.share:
            return "uneven, but only by a few outliers"
        if self.strength > bars.strength:
            return "its link holds throughout"
        if self.weak_share > bars.minority:
            return "its link is weak in most rows already"
        if shape := self.misshapen():
            return shape
        others = np.setdiff1d(np.arange(1 + data.n_targets, len(data.moments)), column)
        rest = data.rows.X[:, others - 1]
        if len(others) and self._shows(self._rows[2] * self._beyond_target(rest), bars.bypass):
            return "uneven, but tied to the other columns"
        if math.log1p(cost) > bars.price * self.gain:
            return "in doubt: uneven, but worth more than the evidence"
        # A cause passes those checks too if the others say little about the target. An effect
        # shows itself by the shapes of the noise, or by following the others.
        lead = self._direction(column, others)
        follows = len(others) and self._shows(self._values[:, None] * rest, 0)
        if data.labels and len(others) and not follows:
            # On few rows, one test along the others' prediction shows what one for each misses.
            gram, links = data.moments[np.ix_(others, others)], data.moments[others, 1]
            predicted = rest @ np.linalg.lstsq(gram, links, 1e-10)[0]
            follows = self._shows((self._values * predicted)[:, None], 0)
        if lead > bars.clear_lead or (follows and (data.labels or lead > -bars.lost_lead)):
            return None
        return "in doubt: uneven, but as likely a cause"

    def _direction(self, x: int, others: Array) -> float:
        """The gain of p(y | others) p(x | y) over p(x | others) p(y | x, others).

        With normal noise the two are equal, so only each factor's gain from a mixture counts.
        """
        gain = partial(_gain, self.data)
        if self.data.labels:
            return self.gain - gain(x, others)
        given_all = Link.of(self.data, x, others.tolist())
        as_effect = gain(1, others) + min(self.gain, given_all.gain)
        return as_effect - gain(x, others) - gain(1, np.append(others, x))


def _narrow(data: Data, targets: Array, values: Array) -> Data:
    table = np.vstack([targets.T, values]).T
    return Data(Rows(table, data.rows.sample_weight), table.shape[1] - 1, data.count, data.run_pass)


def _gain(data: Data, column: int, regressors: Array) -> float:
    """From a mixture for one column of u, given its least-squares fit on others."""
    links = data.moments[regressors, column]
    fit = np.linalg.lstsq(data.moments[np.ix_(regressors, regressors)], links, 1e-10)[0]
    fitted = data.rows.X[:, regressors - 1] @ fit / math.sqrt(max(fit @ links, 1e-12))
    return mixture.latent(_narrow(data, fitted, data.rows.X[:, column - 1]), np.eye(3), 2).gain


def examine(data: Data, n_values: Array, bars: Bars = BARS) -> dict[int, tuple[Link, str | None]]:
    """For each column that could be an effect, from 0: its link, and the objection to that."""
    lead, moments, width = 1 + data.n_targets, data.moments, len(n_values)
    related = data.count * np.square(moments[1:lead, lead:]).max(axis=0) > _DEVIATIONS**2
    costs, found = costs_of_dropping(moments, data.n_targets, np.arange(width)), {}
    for j in np.flatnonzero(related & (n_values >= LEAST_VALUES)).tolist():
        link = Link(data, data.rows.X[:, data.n_targets + j], bars)
        found[j] = link, link.objection(lead + j, costs[j])
    effects = effects_among(found, width)
    if effects.all() or cost_of_dropping(moments, data.n_targets, effects) > bars.cost:
        doubt = "in doubt: an effect of the target, but little is left without it"
        return {j: (link, objection or doubt) for j, (link, objection) in found.items()}
    return found


def effects_among(links: dict[int, tuple[Link, str | None]], width: int) -> Array:
    """Flags for the columns that met no objection."""
    return np.isin(np.arange(width), [j for j, (_, objection) in links.items() if not objection])
