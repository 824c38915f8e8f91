"""What the two balancers share: the choice of objective, and the way to an estimate."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.columns import Labels
from stablefit._data.disk import RowArray, mappings, row_blocks
from stablefit._data.encoded_table import EncodedTable
from stablefit._data.features import FourierMap
from stablefit._data.row_order import RowIndex
from stablefit._data.rows import Rows
from stablefit._io.inputs import column_names, new_rows
from stablefit._io.stream import Stream, as_stream
from stablefit._solvers.dual import OBJECTIVES
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.study import Study
from stablefit._solvers.weight_function import QuadraticScore
from stablefit._utils.display import Displayed
from stablefit._utils.messages import option, some, warn
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_choice
from stablefit._utils.warning_classes import EstimateWarning
from stablefit._weighers.dual import RFF_RIDGE, DualWeigher
from stablefit._weighers.estimate import Estimates
from stablefit._weighers.fit import FitInput, Fitted
from stablefit._weighers.intervals import Request, check_confidence
from stablefit._weighers.outcomes import StudyColumns, check_outcomes, outcome_names, training_index

# Weights that are computed again may move by this share of their largest distance from 1, plus
# rounding. Rows in another order move them by about that whole distance.
_WEIGHT_SLACK, _WEIGHT_ROUNDING = 0.05, 1e-5
_OTHER_ROWS = "The covariates differ from the training rows, or from their order."

_E = TypeVar("_E", bound=Displayed)


class MeanBalancer(DualWeigher, Generic[_E]):
    """A weigher that matches means, and estimates something under its weights."""

    objective = "quadratic"  # for pickles of releases that had no such option
    _UNSAVED = ("_training", "_index")
    _estimates_what = "An estimate"

    _base: Array | None = None  # the existing weight of each of the input's rows
    _training: tuple[RowArray, Array | None] | None = None  # the covariates, and the kept rows
    _index: RowIndex | None = None  # of the training rows, if pandas gave them one

    @abstractmethod
    def _estimates(self, study: Study, request: Request) -> list[_E]:
        """One for each outcome of a standardised study."""

    @abstractmethod
    def _weights_again(self, rows: Rows, kept: Array | slice) -> Array:
        """The weights of `rows`, if they are the `kept` ones of the training rows."""

    def _balanced_features(self, X: Array) -> Array:
        """The features whose means the weights match, for a block of covariates. A treatment's
        columns, which lead the matrix, have none."""
        features, n_leading = self._score.features, len(self._report.names) - X.shape[1]
        padded = np.pad(np.asarray(X, np.float64), ((0, 0), (n_leading, 0)))
        return _native.features(padded, features)[:, n_leading * features.count :]

    def _doses(self) -> Array | None:
        """For each of the input's rows: its treatment, or that class's position."""
        return None

    def _doses_in(self, table: EncodedTable) -> Array | None:
        """The same, for rows that have been read again with their treatments."""
        return None

    def _check_outcome_names(self, names: Sequence[str]) -> None:
        """Of the outcomes that are given by name."""

    def _limits(self) -> Limits:
        check_choice(self.objective, "objective", OBJECTIVES)
        return replace(super()._limits(), objective=self.objective)

    def _with_training_rows(self, fitted: Fitted, data: FitInput) -> Fitted:
        """With what an estimate needs of them."""
        rows = data.rows
        training = (rows.X, data.kept) if rows.is_whole else None
        base = None if rows.sample_weight is None else rows.map(_existing_weights)
        return replace(
            fitted,
            attributes={**fitted.attributes, "_training": training, "_index": data.index},
            row_attributes={**fitted.row_attributes, "_base": base},
        )

    def __getstate__(self) -> dict[str, object]:
        state = dict(super().__getstate__())
        state.pop("_index", None)  # so that the pickle opens without pandas
        if self._training and mappings(self._training[0]):  # they may be too many for memory
            del state["_training"]
        return state

    def _estimate(
        self,
        outcome: object,
        X: TableLike,
        clusters: VectorLike,
        strata: VectorLike,
        confidence: float,
    ) -> _E | Estimates[_E]:
        """From the training rows, in this process."""
        check_confidence(confidence)
        weights, X = self._all_weights(), as_stream(X) or X
        self._check_outcome_names(outcome_names(outcome) or [])
        index = training_index(self._index, X)
        columns = StudyColumns(X, len(weights), index, self._schema.reading)
        names, outcomes = columns.outcomes(outcome)
        rows, kept = self._training_rows(X)
        check_outcomes(outcomes, self._masses() > 0, names)

        is_in_study = np.zeros(len(weights), bool)
        is_in_study[kept] = True if rows.sample_weight is None else rows.sample_weight > 0
        design: dict[str, Labels] = {
            argument: columns.labels(given, argument, is_in_study)
            for argument, given in {"clusters": clusters, "strata": strata}.items()
            if given is not None
        }
        doses = self._doses()
        study = Study(
            rows,
            weights[kept],
            outcomes[kept],
            None if doses is None else doses[kept],
            clusters=design["clusters"].codes[kept] if "clusters" in design else None,
            strata=design["strata"].codes[kept] if "strata" in design else None,
        )
        stratum_names = design["strata"].levels if "strata" in design else None
        return self._estimate_from(study, Request(names, confidence, stratum_names))

    def _estimate_from(self, study: Study, request: Request) -> _E | Estimates[_E]:
        """From the training rows, wherever they are."""
        self._check_means(study)
        self._warn_of_imbalance()
        self._warn_of_filled_values()
        study = replace(study, features=self._without_rows()._balanced_features)
        found = self._estimates(study.standardised(), request)
        if request.names is None:
            return found[0]
        return Estimates(zip(request.names, found, strict=True))

    def _all_weights(self) -> Array:
        check_is_fitted(self, "ess_")
        if "weights_" not in vars(self) or len(self.weights_) < self._report.n_rows:
            raise self._lacks_weights()
        return self.weights_

    def _lacks_weights(self) -> ValueError:
        return ValueError(
            f"{self._estimates_what} needs the weights of all rows, which are lacking after a fit "
            "on several ranks or a save without weights. After a fit on Spark, use "
            "sf.spark.estimate."
        )

    def _masses(self) -> Array:
        return self.weights_ if self._base is None else self.weights_ * self._base

    def _training_rows(self, X: TableLike) -> tuple[Rows, Array | slice]:
        """The covariates with their existing weights, and those rows' places in the input."""
        if self._training is None and X is None:
            raise ValueError("A saved weigher holds no covariates. Pass the training table as X=.")
        if self._training is None:
            return self._read_again(X)
        if self._may_be_other_rows(X):
            self._read_again(X)  # which refuses other rows
        return self._with_base(*self._training)

    def _may_be_other_rows(self, X: TableLike) -> bool:
        """Whether X is more than a holder of outcomes, and is not what the fit read."""
        assert self._training is not None
        if X is None or (isinstance(X, Stream) and X._gave(self._training[0])):
            return False
        names = column_names(X, self._schema.reading)
        return names is None or set(self._schema.columns) <= set(names)

    def _with_base(self, covariates: RowArray, kept: Array | None) -> tuple[Rows, Array | slice]:
        places = slice(None) if kept is None else kept
        return Rows(covariates, None if self._base is None else self._base[places]), places

    def _read_again(self, X: TableLike) -> tuple[Rows, Array | slice]:
        table, weights = new_rows(self, self._schema_for_new_rows, X), self.weights_
        count = len(table.rows.X if table.kept is None else table.kept)
        if count != len(weights):
            raise ValueError(f"X has {count:,} rows, and the training table had {len(weights):,}.")
        rows, kept = self._with_base(table.rows.X, table.kept)
        # Rows with no mass may have been dropped for a value that X does not show.
        has_mass = self._masses()[kept] > 0
        changes = np.abs(self._weights_again(rows, kept) - weights[kept])[has_mass]
        spread = np.abs(weights[kept][has_mass] - 1).max(initial=0)
        if changes.max(initial=0) > _WEIGHT_SLACK * spread + _WEIGHT_ROUNDING:
            raise ValueError(_OTHER_ROWS)
        return rows, kept

    def _check_means(self, study: Study) -> None:
        """The weighted means show whether these are the training rows, as they were."""
        report, width = self._report, len(self._schema.sources)
        if report.mean_after is None:
            return
        known, deviations = report.mean_after[-width:], report.deviations[-width:]
        sums = study.rows.weighted(study.weights).reduce(_column_sums)
        errors = np.abs(sums[1:] - known * sums[0])
        if (errors >= sums[0] * (1e-3 * deviations + 1e-6 * np.abs(known) + 1e-300)).any():
            hint = " If the fit had a sample_weight, it is lacking here."
            raise ValueError(_OTHER_ROWS if "_base" in vars(self) else _OTHER_ROWS + hint)

    @property
    def _score(self) -> QuadraticScore:
        assert isinstance(self._function.score, QuadraticScore)
        return self._function.score

    @property
    def _ridge(self) -> float:
        """Fourier features are nearly collinear: without the solver's ridge, a regression on them
        would extrapolate."""
        return RFF_RIDGE if isinstance(self._score.features, FourierMap) else 0

    def _out_of_reach(self, goal: str) -> str:
        """The start of a hint, if no limit explains why the means are not matched."""
        table, (min_ess, min_weight, _) = self._report.balance, self._floors_and_tol()
        is_limited = min_ess or min_weight or self.max_weight is not None or not self.converged_
        if table is None or is_limited or np.abs(table.smd_after).max() <= table.tolerance:
            return ""
        return (
            f"No weights of these rows give the means of {goal}, which is out of reach. These come "
            "as near as they can. "
        )

    def _warn_of_filled_values(self) -> None:
        schema, counts = self._schema, self._schema.missing_counts
        if counts is None or counts.n_dropped:
            return
        filled = [j for j in np.flatnonzero(counts.by_column) if j not in schema.unmatched]
        if filled:
            warn(
                f"Missing values were filled in {some([schema.columns[j] for j in filled])}, in up "
                f"to {counts.by_column[filled].max():,} of {counts.n_rows:,} rows. The weights "
                "cannot balance the true values, so the estimate may be biased, and its interval "
                f"does not allow for that. Compare it with {option('missing', 'drop')}.",
                EstimateWarning,
            )


def _existing_weights(shard: Rows) -> Array:
    return shard.join(block for (block,) in row_blocks(shard.sample_weight))


def _column_sums(shard: Rows) -> Array:
    """Σw, and then Σwx for each column."""
    sums = np.zeros(1 + shard.width)
    for X, weights in row_blocks(shard.X, shard.sample_weight, step=4096):
        sums += np.r_[weights.sum(), weights @ np.asarray(X)]
    return sums
