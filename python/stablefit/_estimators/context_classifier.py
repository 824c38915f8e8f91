"""A linear classifier on embeddings that does not lean on their context."""

from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.row_order import common_index
from stablefit._data.vectors import plain_vector, rows_of
from stablefit._estimators.linear import LinearClassifier
from stablefit._solvers.offset_logistic import offset_logistic
from stablefit._utils.types import TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._weighers.context_report import ContextReport
from stablefit._weighers.offsets import ContextOffsets


class ContextClassifier(LinearClassifier):
    """Logistic regression on embeddings, trained with `ContextOffsets`.

    Use it when something besides the class, such as a topic or a kind of image, predicts the class
    in the training rows and will not do so later. Predictions treat all classes as equally common.

    Parameters
    ----------
    offsets : ContextOffsets, optional
        For other options than its defaults.
    alpha : float, default=0.03
        The ridge penalty, with the columns scaled together to a mean variance of 1.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_columns) or (n_classes, n_columns)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    offsets_ : ContextOffsets
        The fitted clone.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=1000)
    >>> topic = np.where(rng.random(1000) < 0.95, y, 1 - y)  # a shortcut
    >>> X = rng.normal(size=(1000, 20))
    >>> X[:, 0] += y
    >>> X[:, 10:] += 4 * topic[:, None]
    >>> model = sf.ContextClassifier().fit(X, y)
    >>> model.report().is_shortcut, model.predict(X[:2]).shape
    (True, (2,))
    """

    def __init__(
        self, *, offsets: ContextOffsets | None = None, alpha: float = 0.03, missing: str = "error"
    ) -> None:
        self.offsets = offsets
        self.alpha = alpha
        self.missing = missing

    @all_or_nothing
    def fit(
        self, X: TableLike, y: VectorLike, *, contexts: VectorLike = None, style: TableLike = None
    ) -> Self:
        """Find the contexts, and train with their offsets.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
        contexts : array of shape (n_rows,), optional
            As for `ContextOffsets.fit`: some or all of the rows' contexts.
        style : array of shape (n_rows, n_statistics), optional
            What to find the contexts in, such as `torch.style_statistics` gives. By default, X.

        Returns
        -------
        self
        """
        check_number(self.alpha, "alpha", 1e-12, 1e12)
        if not isinstance(self.offsets, ContextOffsets | None):
            raise ValueError(f"offsets must be a ContextOffsets; got {self.offsets!r}.")
        common_index(X, contexts=contexts, style=style)
        table = learn_table(self, X, y)
        codes, matrix = self._read_target(table), table.rows.X
        style = matrix if style is None else rows_of(plain_vector(style), table.kept, "style")
        offsets = ContextOffsets() if self.offsets is None else clone(self.offsets)
        contexts = rows_of(plain_vector(contexts), table.kept, "contexts")
        self.offsets_ = offsets.fit(style, self.classes_[codes], contexts=contexts)
        coef, intercept = offset_logistic(matrix, codes, offsets.offsets_, self.alpha)
        if len(self.classes_) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        self.coef_, self.intercept_, self._schema = coef, intercept, table.schema
        self._kept = None if table.kept is None else np.flatnonzero(table.kept)
        return self

    def report(self) -> ContextReport:
        """The classes in each context, and the rows of X that are typical of it."""
        check_is_fitted(self, "coef_")
        report = self.offsets_.report()
        if self._kept is None:
            return report
        examples = {name: self._kept[rows].tolist() for name, rows in report.examples.items()}
        return replace(report, examples=examples)
