"""From a balancer's weights and an outcome to an effect."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stablefit._data.rows import Rows
from stablefit._solvers.design_variance import Uncertainty, uncertainty
from stablefit._solvers.influence import GroupMean, Regression, Slope
from stablefit._solvers.study import Study
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.warning_classes import BalanceWarning
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.estimate import Estimate, Estimates
from stablefit._weighers.intervals import Request, check_design, figures
from stablefit._weighers.mean_balancer import MeanBalancer
from stablefit._weighers.outcomes import StudyColumns, check_outcomes

BALANCED = 0.05  # between equal groups, a standardised difference of means of 0.1

# For an effect on one group: the class that keeps its weights, and is the other's target.
FIXED_CLASS = {"att": 1, "atc": 0}


class TreatmentWeigher(MeanBalancer[Estimate], MappedWeigher):
    classes_: Array | None
    _dose: Array | None = None
    _fitted_estimand = "ate"
    _estimates_what = "An effect"

    def effect(self, outcome: VectorLike) -> float | dict[object, float]:
        """The weighted estimate of the treatment's average effect on `outcome`.

        It is causal only if X holds every confounder and the weights balance them. It warns if a
        covariate's correlation with the treatment is still above 0.05.

        Parameters
        ----------
        outcome : array of shape (n_rows,)
            For the training rows.

        Returns
        -------
        float or dict
            For two classes, the second one's weighted mean outcome less the first one's. For more,
            a dict of that difference for each class after the first. For a continuous treatment,
            the weighted least-squares slope.
        """
        weights = self._all_weights()
        values = StudyColumns(None, len(weights), self._index).numbers(outcome, "outcome")[:, None]
        check_outcomes(values, self._masses() > 0, None)
        for first, second, _, left in self._report.worst_pairs(1):
            if abs(left) > BALANCED:
                warn(
                    f"The weights leave {first!r} and {second!r} correlated at {left:.2f}, so the "
                    "estimate is still confounded. If the groups overlap, lower min_ess or "
                    "min_weight.",
                    BalanceWarning,
                )
        study = Study(Rows(values, self._base), weights, values, self._doses()).standardised()
        effects = self._effects(study)[:, 0].tolist()
        if len(effects) == 1:
            return float(effects[0])
        return dict(zip(self._labels[1:], effects, strict=True))

    def estimate(
        self,
        outcome: VectorLike,
        *,
        X: TableLike = None,
        confidence: float = 0.95,
        clusters: VectorLike = None,
        strata: VectorLike = None,
    ) -> Estimate | Estimates[Estimate]:
        """The effect, with a standard error that allows for the fitted weights, and an interval.

        The interval is wider where rows or clusters are few. It warns if they are too few, if
        missing values were filled, or if the balance table has problems. A `sample_weight` counts
        as sampling weights.

        Parameters
        ----------
        outcome : array of shape (n_rows,), or str
            For the training rows. A name is that of a column of `X`. Several outcomes are a data
            frame, a dict, a matrix with a column for each, or a list of names.
        X : the training table, optional
            Needed for names, and after `load`, since a saved weigher holds no covariates.
        confidence : float, default=0.95
        clusters : array of shape (n_rows,), or str, optional
            Labels of the groups of rows that were sampled or treated together, such as schools.
        strata : array of shape (n_rows,), or str, optional
            Labels of the groups within which rows or clusters were sampled.

        Returns
        -------
        Estimate
            It prints, and has ``effect``, ``std_error``, ``interval``, ``treated`` and
            ``reference``. For several outcomes, a dict of these by name, which prints as a table.
        """
        return self._estimate(outcome, X, clusters, strata, confidence)

    def _check_outcome_names(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self._schema.columns:
                raise ValueError(f"The outcome {name!r} was balanced too. Exclude it from the fit.")

    def _effects(self, study: Study) -> Array:
        """A row for each class after the first, or one of slopes; a column for each outcome."""
        if self.classes_ is None:
            return study.scale * study.line().slopes[None]
        means = study.group_means(len(self.classes_))
        return study.scale * (means[1:] - means[0])

    def _estimates(self, study: Study, request: Request) -> list[Estimate]:
        spreads, labels = list(self._uncertainties(study)), self._labels
        effective = {"the data": spreads[0].effective_units[0]}
        if self.classes_ is not None:
            counts = [spreads[0].effective_units[1], *(s.effective_units[0] for s in spreads)]
            effective = {f"class {label!r}": n for label, n in zip(labels, counts, strict=True)}
        check_design(study, spreads[0], effective, request)
        by_class = [
            figures(effects, _as_sandwich(spread), request.confidence)
            for effects, spread in zip(self._effects(study), spreads, strict=True)
        ]
        return [
            Estimate.of(of_outcome, labels, request.confidence, self._fitted_estimand)
            for of_outcome in zip(*by_class, strict=True)
        ]

    def _uncertainties(self, study: Study) -> Iterator[Uncertainty]:
        if self.classes_ is None:
            yield uncertainty(study, [Regression.fit(study, Slope(study.line()), self._ridge)])
            return
        groups = (
            Regression.fit(study, GroupMean(group, self._fixed_class), self._ridge)
            for group in range(len(self.classes_))
        )
        reference = next(groups)
        for group in groups:
            yield uncertainty(study, [group, reference])

    def _doses(self) -> Array:
        if self._dose is None:
            raise self._lacks_weights()
        return self._dose

    @property
    def _labels(self) -> list[object]:
        return [None, None] if self.classes_ is None else list(self.classes_.tolist())

    @property
    def _fixed_class(self) -> int | None:
        return FIXED_CLASS.get(self._fitted_estimand)


def _as_sandwich(spread: Uncertainty) -> Uncertainty:
    """For independent rows an effect's usual error lacks the factor n / (n − 1) of surveys."""
    if not spread.is_simple:
        return spread
    return replace(spread, std_errors=spread.std_errors * np.sqrt(1 - 1 / spread.n_units))
