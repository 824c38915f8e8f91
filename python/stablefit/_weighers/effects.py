"""From a balancer's weights and an outcome to an effect."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.disk import Lazy, mappings, walk
from stablefit._data.features import FourierMap
from stablefit._io.stream import as_stream
from stablefit._solvers.effect import of_differences, of_slope
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import (
    as_vector,
    check_finite,
    check_number,
)
from stablefit._weighers.dual import RFF_RIDGE, MappedWeigher
from stablefit._weighers.estimate import Estimate

BALANCED = 0.05  # between equal groups, a standardised difference of means of 0.1
_NEEDS_WEIGHTS = (
    "An effect needs the weights of all rows, which are lacking after a fit on several ranks or a "
    "save without weights."
)


class TreatmentWeigher(MappedWeigher):
    classes_: Array | None
    _dose: Any  # for each of the input's rows: its treatment, or that class's position
    _base: Any  # and its existing weight
    _training: tuple[Any, Array | None] | None = None  # the covariates, and which rows they are
    _fitted_estimand = "ate"

    def effect(self, outcome: VectorLike) -> Any:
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
        values, mass = self._outcome(outcome)
        for first, second, _, left in self._report.worst_pairs(1):
            if abs(left) > BALANCED:
                warn(
                    f"The weights leave {first!r} and {second!r} correlated at {left:.2f}, so the "
                    "estimate is still confounded. If the groups overlap, lower min_ess or "
                    "min_weight."
                )
        return self._effect(values, mass)

    def estimate(
        self, outcome: VectorLike, *, X: TableLike = None, confidence: float = 0.95
    ) -> Estimate:
        """The effect, with a standard error that allows for the fitted weights, and an interval.

        It warns if the balance table has problems. A `sample_weight` counts as sampling weights.

        Parameters
        ----------
        outcome : array of shape (n_rows,), or str
            For the training rows. A name is that of a column of the Stream `X`.
        X : the training table, optional
            Needed after `load`, since a saved weigher holds no covariates.
        confidence : float, default=0.95

        Returns
        -------
        Estimate
            It prints, and has ``effect``, ``std_error``, ``interval``, ``treated`` and
            ``reference``.
        """
        check_number(confidence, "confidence", 0.001, 0.999999)
        if isinstance(outcome, str):
            if (X := as_stream(X)) is None:
                raise ValueError("An outcome's name needs the Stream that holds it, as X=.")
            if outcome in self._schema.columns:
                raise ValueError(
                    f"The outcome {outcome!r} was balanced too. Exclude it from the fit."
                )
            outcome = X._reader("fill").numbers(outcome)
        values, mass = self._outcome(outcome)
        (features, rows), classes = self._balanced_features(X, mass), self.classes_
        self._warn_of_balance()
        base = np.ones(len(mass)) if self._base is None else self._base
        if (focus := self._focus) is not None:
            base = base * (self._dose == focus)
        arrays = (part[rows] for part in (values, self._dose.astype(np.float64), mass, base))
        # Fourier features are nearly collinear: without the solver's ridge a fit would extrapolate.
        score: Any = self._function.score
        ridge = RFF_RIDGE if isinstance(score.features, FourierMap) else 0
        method: Any = of_slope if classes is None else of_differences
        errors = np.atleast_1d(method(features, *arrays, ridge))
        labels = [None, None] if classes is None else classes.tolist()
        return Estimate.of(
            self._effect(values, mass), errors.tolist(), labels, confidence, self._fitted_estimand
        )

    def _outcome(self, outcome: VectorLike) -> tuple[Array, Array]:
        """It may have gaps where rows were dropped. Also returns the rows' whole weights."""
        check_is_fitted(self, "ess_")
        if getattr(self, "_dose", None) is None:
            raise ValueError(_NEEDS_WEIGHTS)
        mass = self.weights_ if self._base is None else self.weights_ * self._base
        values = np.where(mass > 0, as_vector(outcome, len(mass), "outcome"), np.float64(0))
        check_finite(values, name="outcome")
        return values - np.average(values, weights=mass), mass

    def _balanced_features(self, X: TableLike, mass: Array) -> tuple[Any, Any]:
        """The covariates' features in the training rows, and those rows' places in the input."""
        if self._training is not None:
            covariates, kept = self._training
        elif X is None:
            raise ValueError("A saved weigher holds no covariates. Pass the training table as X=.")
        else:
            table = self._read_new(X, None, replace(self._schema, means=self._means), with_y=False)
            covariates, kept = table.rows.X, table.kept
        if (count := len(covariates if kept is None else kept)) != len(self._dose):
            raise ValueError(
                f"X has {count:,} rows, and the training table had {len(self._dose):,}."
            )
        score: Any = self._function.score
        rows, report = slice(None) if kept is None else kept, self._report
        lead = len(report.names) - covariates.shape[1]
        if report.mean_after is not None:
            blocks = walk(covariates, mass[rows] / mass.sum(), step=4096)
            known = report.mean_after[lead:]
            gaps = np.abs(sum(w @ np.asarray(block) for block, w in blocks) - known)
            if (gaps > 1e-3 * report.deviations[lead:] + 1e-6 * np.abs(known)).any():
                raise ValueError(
                    "The covariates differ from the training rows, or from their order."
                )

        def features(block: Any) -> Array:
            if not len(block):
                z = np.empty((0, len(score.form) - 1))
            else:
                padded = np.pad(np.asarray(block, np.float64), ((0, 0), (lead, 0)))
                z = _native.features(padded, score.features)
            return z[:, lead * getattr(score.features, "count", 1) :]

        return Lazy(features, covariates), rows

    def _effect(self, values: Array, mass: Array) -> Any:
        if self.classes_ is not None and len(self.classes_) > 2:
            codes = self._dose.astype(np.intp)
            means = np.bincount(codes, mass * values) / np.bincount(codes, mass)
            differences = (means[1:] - means[0]).tolist()
            return dict(zip(self.classes_[1:].tolist(), differences, strict=True))
        dose = self._dose - np.average(self._dose, weights=mass)
        return float((mass * dose) @ values / ((mass * dose) @ dose))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self._training and mappings(self._training[0]):  # they may be too many for memory
            del state["_training"]
        return state

    @property
    def _focus(self) -> int | None:
        """The class that keeps its weights, and is the other's target."""
        return {"att": 1, "atc": 0}.get(self._fitted_estimand)
