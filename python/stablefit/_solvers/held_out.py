"""What given environments say, from their moments of u = (1, targets, columns) alone."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stablefit._utils.types import Array

_RIDGE = 1e-8
LEAST_GAIN = 0.005  # in the mean log error of the held-out environments
DEVIATIONS = 2  # standard errors over the environments by which the gain must exceed that
CLEAR_GAIN = 0.02  # this much is enough for a column whose effect changes sign
SIGN_DEVIATIONS = 3.5


def is_gain(changes: Array, reverses: bool = False) -> bool:
    """Whether these changes in log error, one for each held-out environment, are worth acting on.

    Dropping a column that reverses gains much in some environments and loses in the others, so its
    changes are never consistent.
    """
    error = changes.std(ddof=1) / np.sqrt(len(changes))
    return bool(
        changes.mean() + DEVIATIONS * error < -LEAST_GAIN
        or (reverses and changes.mean() < -CLEAR_GAIN)
    )


@dataclass(frozen=True)
class HeldOut:
    parts: Array  # each environment's share times its moments
    n_targets: int
    sources: Array
    count: float

    def errors(self, kept: Array, training: Array | None = None) -> Array:
        """Each environment's log RMSE, for least squares on the kept sources in all the others.

        `training` holds the parts under other weights.
        """
        return self._without_each(kept, [], training)[0]

    def _without_each(self, kept: Array, drops: Iterable[int], training: Array | None) -> Array:
        """`errors`, and then the same without each of these sources in turn."""
        lead, training = 1 + self.n_targets, self.parts if training is None else training
        used = np.r_[0, lead + np.flatnonzero(kept[self.sources])]
        blocks = [1 + np.flatnonzero(self.sources[kept[self.sources]] == s) for s in drops]
        losses = np.empty((1 + len(blocks), len(self.parts)))
        for k, (others, own) in enumerate(zip(training.sum(0) - training, self.parts, strict=True)):
            inverse = np.linalg.inv(others[np.ix_(used, used)] + _RIDGE * np.eye(len(used)))
            coef, gram, links = inverse @ others[used, 1:lead], own[np.ix_(used, used)], own[used]
            fewer = [
                coef - inverse[:, b] @ np.linalg.solve(inverse[np.ix_(b, b)], coef[b])
                for b in blocks
            ]
            for row, c in enumerate([coef, *fewer]):
                loss = np.trace(own[1:lead, 1:lead]) + (c * (gram @ c - 2 * links[:, 1:lead])).sum()
                losses[row, k] = loss / own[0, 0]
        return np.log(np.maximum(losses, 1e-10)) / 2

    def drops(self, kept: Array) -> tuple[Array, Array]:
        """The sources left once no further drop gains, and each one's mean change in log error."""
        kept, changes, reverses = kept.copy(), np.full(len(kept), np.nan), self.reverses()
        while kept.sum() > 1:
            candidates = np.flatnonzero(kept)
            errors = self._without_each(kept, candidates, None)
            gaps = errors[1:] - errors[0]
            changes[candidates] = gaps.mean(axis=1)
            gains = [
                s for s, gap in zip(candidates, gaps, strict=True) if is_gain(gap, reverses[s])
            ]
            if not gains:
                break
            kept[min(gains, key=changes.__getitem__)] = False
        return kept, changes

    def effects(self) -> tuple[Array, Array, Array]:
        """Each source's pooled effect, then its effect and standard error in each environment.

        An effect is the deviation of the source's part in the prediction, which gives a category or
        several classes one figure too. It is signed for one column and one target. In an
        environment the parts are fitted again, and it is NaN where a source does not vary.
        """
        lead, whole = 1 + self.n_targets, self.parts.sum(axis=0)
        width = len(self.sources)
        coef = np.linalg.solve(whole[lead:, lead:] + _RIDGE * np.eye(width), whole[lead:, 1:lead])
        starts = np.flatnonzero(np.diff(self.sources, prepend=-1))

        def by_source(cov: Array) -> tuple[Array, Array]:
            gram = np.add.reduceat(cov[lead:, lead:] * (coef @ coef.T), starts)
            links = np.add.reduceat((cov[lead:, 1:lead] * coef).sum(axis=1), starts)
            return np.add.reduceat(gram, starts, axis=1), links

        sizes = np.sqrt(np.abs(by_source(whole)[0].diagonal()))
        signed = (np.bincount(self.sources) == 1) & (self.n_targets == 1)
        signs, scale = np.where(signed, np.sign(coef[starts, 0]), 1), np.maximum(sizes, 1e-12)
        effects, errors = np.full((2, len(self.parts), len(sizes)), np.nan)
        for k, part in enumerate(self.parts):
            cov = part / part[0, 0] - np.outer(part[0], part[0]) / part[0, 0] ** 2
            gram, links = by_source(cov)
            gram, links = gram / np.outer(scale, scale), links / scale
            varies = gram.diagonal() > 1e-9
            if (spare := self.count * part[0, 0] - varies.sum() - 1) < 1:
                continue
            inverse = np.linalg.inv(gram[np.ix_(varies, varies)] + _RIDGE * np.eye(varies.sum()))
            slopes = inverse @ links[varies]
            noise = max(np.trace(cov[1:lead, 1:lead]) - slopes @ links[varies], 1e-12)
            effects[k, varies], errors[k, varies] = (
                slopes,
                np.sqrt(inverse.diagonal() * noise / spare),
            )
        return sizes * signs, effects * signs, errors

    def reverses(self) -> Array:
        """The sources whose effect clearly has both signs among the environments."""
        _, effects, errors = self.effects()
        z = np.nan_to_num(effects / errors)
        return (z.max(axis=0) > SIGN_DEVIATIONS) & (z.min(axis=0) < -SIGN_DEVIATIONS)
