"""Leave-one-environment-out validation of least squares, for environments that are given.

It needs only each environment's moments of u = (1, targets, columns), standardised. A source is a
column of the user's table. A categorical one spans several columns of u, which go together.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablefit._utils.types import Array

_RIDGE = 1e-8


class Effects(NamedTuple):
    pooled: Array  # (sources,)
    within: Array  # (environments, sources)
    std_errors: Array  # of those


@dataclass(frozen=True)
class HeldOut:
    group_moments: Array  # each environment's share times its moments
    n_targets: int
    sources: Array  # each column's source
    count: float  # the sample size that standard errors assume

    def errors(self, kept: Array, training: Array | None = None) -> Array:
        """Each environment's log RMSE, for least squares fitted to all the others.

        `kept` flags the sources to use. `training` holds other group moments to fit to, such as
        those of reweighted rows. Errors are always measured on the original ones.
        """
        return self.without_each(kept, [], training)[0]

    def without_each(
        self, kept: Array, drops: Iterable[int], training: Array | None = None
    ) -> Array:
        """A row of `errors`, and then one more row without each source in `drops`."""
        first = 1 + self.n_targets
        training = self.group_moments if training is None else training
        used = np.r_[0, first + np.flatnonzero(kept[self.sources])]
        blocks = [1 + np.flatnonzero(self.sources[kept[self.sources]] == s) for s in drops]
        losses = np.empty((1 + len(blocks), len(self.group_moments)))
        folds = zip(training.sum(0) - training, self.group_moments, strict=True)
        for k, (train, test) in enumerate(folds):
            inverse = np.linalg.inv(train[np.ix_(used, used)] + _RIDGE * np.eye(len(used)))
            full = inverse @ train[used, 1:first]
            # The fit without a block of columns follows from the full one, with no new inverse.
            reduced = [
                full - inverse[:, b] @ np.linalg.solve(inverse[np.ix_(b, b)], full[b])
                for b in blocks
            ]
            gram, cross = test[np.ix_(used, used)], test[used, 1:first]
            for row, coef in enumerate([full, *reduced]):
                loss = np.trace(test[1:first, 1:first]) + (coef * (gram @ coef - 2 * cross)).sum()
                losses[row, k] = loss / test[0, 0]
        return np.log(np.maximum(losses, 1e-10)) / 2

    @cached_property
    def effects(self) -> Effects:
        """Each source's pooled effect, then its effect and standard error in each environment.

        An effect is the standard deviation of the source's contribution to the prediction, so a
        category or several classes get one figure too. With one column and one target it has the
        slope's sign. Within an environment the target is regressed on those contributions, and
        the effect is NaN for a source that does not vary there.
        """
        first, whole = 1 + self.n_targets, self.group_moments.sum(axis=0)
        width = len(self.sources)
        coef = np.linalg.solve(
            whole[first:, first:] + _RIDGE * np.eye(width), whole[first:, 1:first]
        )
        starts = np.flatnonzero(np.diff(self.sources, prepend=-1))

        def by_source(cov: Array) -> tuple[Array, Array]:
            """The covariances of the contributions with each other and with the targets."""
            gram = np.add.reduceat(cov[first:, first:] * (coef @ coef.T), starts)
            cross = np.add.reduceat((cov[first:, 1:first] * coef).sum(axis=1), starts)
            return np.add.reduceat(gram, starts, axis=1), cross

        sizes = np.sqrt(np.abs(by_source(whole)[0].diagonal()))
        signed = (np.bincount(self.sources) == 1) & (self.n_targets == 1)
        signs = np.where(signed, np.sign(coef[starts, 0]), 1)
        scale = np.maximum(sizes, 1e-12)
        effects, errors = np.full((2, len(self.group_moments), len(sizes)), np.nan)
        for k, moments in enumerate(self.group_moments):
            share = moments[0, 0]
            cov = moments / share - np.outer(moments[0], moments[0]) / share**2
            gram, cross = by_source(cov)
            gram, cross = gram / np.outer(scale, scale), cross / scale
            varies = gram.diagonal() > 1e-9
            degrees_of_freedom = self.count * share - varies.sum() - 1
            if degrees_of_freedom < 1:
                continue
            inverse = np.linalg.inv(gram[np.ix_(varies, varies)] + _RIDGE * np.eye(varies.sum()))
            slopes = inverse @ cross[varies]
            noise = max(np.trace(cov[1:first, 1:first]) - slopes @ cross[varies], 1e-12)
            effects[k, varies] = slopes
            errors[k, varies] = np.sqrt(inverse.diagonal() * noise / degrees_of_freedom)
        return Effects(sizes * signs, effects * signs, errors)
