"""Logit adjustment by style cluster."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from stablefit._data.estimator import all_or_nothing
from stablefit._data.row_order import common_index
from stablefit._data.vectors import plain_vector
from stablefit._solvers.contexts import Classes, Clustering, from_labels
from stablefit._utils.types import Array
from stablefit._utils.validation import (
    as_floats,
    check_finite,
    check_number,
    check_weights,
    is_missing,
    label_codes,
)
from stablefit._weighers.context_report import ContextReport


class ContextOffsets(BaseEstimator):
    """Offsets to the logits, which take from a classifier what the context says about the class.

    Rows are clustered by style, and a row's offsets are the log-frequencies of the classes in its
    cluster. Train on the cross-entropy of ``logits + offsets_[rows]``, and predict without them.
    No context labels are needed. Where the clusters look like the classes themselves, it clusters
    only what varies within the classes. This is logit adjustment, and not StableNet's method.

    Parameters
    ----------
    n_components : int, default=8
        Principal components of the standardised style that are clustered.
    n_clusters : int or sequence of int, default=(4, 6, 8, 12, 16)
        The offsets are averaged over a k-means clustering for each.
    smoothing : float, default=1.0
        Added to each class's count in each cluster.
    random_state : int, default=0

    Attributes
    ----------
    offsets_ : ndarray of shape (n_rows, n_classes)
        Log-probabilities.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted, which are the columns of `offsets_`.
    clusters_ : ndarray of shape (n_rows,)
        Each row's cluster in `report`, or its context if some were given.

    References
    ----------
    Menon, Jayasumana, Rawat, Jain, Veit and Kumar. Long-tail Learning via Logit Adjustment.
    ICLR, 2021.

    Matsuura and Harada. Domain Generalization Using a Mixture of Multiple Latent Domains.
    AAAI, 2020.

    Examples
    --------
    >>> style, y = [[0.0]] * 8 + [[1.0]] * 8, ["cow"] * 7 + ["camel"] * 9
    >>> offsets = sf.ContextOffsets().fit(style, y)
    >>> offsets.classes_.tolist(), np.exp(offsets.offsets_[[0, -1]]).round(2).tolist()
    (['camel', 'cow'], [[0.2, 0.8], [0.9, 0.1]])
    """

    def __init__(
        self,
        *,
        n_components: int = 8,
        n_clusters: int | Sequence[int] = (4, 6, 8, 12, 16),
        smoothing: float = 1.0,
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_clusters = n_clusters
        self.smoothing = smoothing
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        style: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        contexts: ArrayLike | None = None,
    ) -> Self:
        """Cluster the rows, and count the classes in each cluster.

        Parameters
        ----------
        style : array of shape (n_rows, n_statistics)
            What describes the context and not the object, such as `torch.style_statistics` gives.
            For text, use the embeddings themselves.
        y : array of shape (n_rows,)
            Each row's class.
        sample_weight : array of shape (n_rows,), optional
            The weights that the loss will have, which change how common each class is.
        contexts : array of shape (n_rows,), optional
            Each row's context, as any label. None, NaN or -1 marks one that is not known, which is
            then predicted from the style.

        Returns
        -------
        self
        """
        sizes = np.ravel(self.n_clusters).tolist()
        for size in sizes or [self.n_clusters]:
            check_number(size, "n_clusters", 1, integer=True)
        check_number(self.n_components, "n_components", 1, integer=True)
        check_number(self.smoothing, "smoothing", 1e-12, 1e12)
        common_index(style, y=y, sample_weight=sample_weight, contexts=contexts)
        values = as_floats(plain_vector(style), "style")
        classes, codes = label_codes(plain_vector(y), "y")
        if values.ndim != 2 or len(values) != len(codes) or values.shape[1] == 0:
            raise ValueError(
                f"style must have shape ({len(codes)}, n_statistics), a row for each of y; "
                f"got {values.shape}."
            )
        check_finite(values, name="style")
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise ValueError(f"y must hold classes; got {classes[(classes % 1).argmax()]}.")
        weights = np.ones(len(codes))
        if sample_weight is not None:
            given, largest = check_weights(sample_weight, len(codes), "sample_weight")
            weights = given / largest * (np.count_nonzero(given) / (given / largest).sum())

        by_row = Classes(codes, len(classes), weights, float(self.smoothing))
        if contexts is None:
            found = Clustering(by_row, self.n_components, sizes, self.random_state).contexts(values)
            names, n_given = np.arange(found.clusters.max() + 1), 0
        else:
            names, labels = _read_contexts(contexts, by_row.used)
            found, n_given = from_labels(values, by_row, labels), int((labels >= 0).sum())
        self.offsets_, self.classes_, self.clusters_ = found.offsets, classes, names[found.clusters]
        self._report = ContextReport.of(found, by_row, names, classes, n_given)
        return self

    def report(self) -> ContextReport:
        """The classes in each cluster, and the rows that are typical of it."""
        check_is_fitted(self, "offsets_")
        if "_report" not in vars(self):
            raise ValueError("This was fitted by a release that kept no report. Fit it again.")
        return self._report


def _read_contexts(contexts: ArrayLike, used: Array) -> tuple[Array, Array]:
    """The known contexts' labels, and each row's position among them or -1."""
    plain = plain_vector(contexts)
    given = np.asarray(plain, object if isinstance(plain, list | tuple) else None)
    if given.shape != used.shape:
        raise ValueError(f"contexts must have shape {used.shape}, as y has; got {given.shape}.")
    known = ~is_missing(given)
    if given.dtype.kind in "ifO":
        known[known] = given[known] != -1
    codes = np.full(len(given), -1)
    names: Array = np.empty(0)
    if known.any():
        names, codes[known] = label_codes(given[known], "contexts")
    if not known.all() and len(np.unique(codes[known & used])) < 2:
        raise ValueError(
            "To predict the unknown contexts, rows of at least two must be known. None, NaN and -1 "
            f"count as unknown, which leaves {names.tolist()}."
        )
    return names, codes
