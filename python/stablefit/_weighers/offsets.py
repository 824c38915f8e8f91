"""Logit adjustment by style cluster."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from stablefit._utils.types import Array
from stablefit._utils.validation import (
    as_floats,
    check_finite,
    check_number,
    check_weights,
    label_codes,
)


class ContextOffsets(BaseEstimator):
    """Offsets to the logits, which take from a classifier what the context says about the class.

    Rows are clustered by style, and a row's offsets are the log-frequencies of the classes in its
    cluster. Train on the cross-entropy of ``logits + offsets_[rows]``, and predict without them.
    No context labels are needed. This is logit adjustment, and not StableNet's method.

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

    def fit(self, style: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows, and count the classes in each cluster.

        Parameters
        ----------
        style : array of shape (n_rows, n_statistics)
            What describes the context and not the object, such as `torch.style_statistics` gives.
        y : array of shape (n_rows,)
            Each row's class.
        sample_weight : array of shape (n_rows,), optional
            The weights that the loss will have, which change how common each class is.

        Returns
        -------
        self
        """
        sizes = np.ravel(self.n_clusters).tolist()
        for size in sizes or [self.n_clusters]:
            check_number(size, "n_clusters", 1, integer=True)
        check_number(self.n_components, "n_components", 1, integer=True)
        check_number(self.smoothing, "smoothing", 1e-12, 1e12)
        values, (classes, codes) = as_floats(style, "style"), label_codes(y, "y")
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

        points = self._components(values)
        distinct = len(np.unique(points.round(4), axis=0))
        offsets = np.zeros((len(codes), len(classes)))
        for size in sizes:
            k_means = KMeans(min(size, distinct), random_state=self.random_state)
            clusters = k_means.fit_predict(points)
            counts = np.full((k_means.n_clusters, len(classes)), float(self.smoothing))
            np.add.at(counts, (clusters, codes), weights)
            offsets += np.log(counts / counts.sum(axis=1, keepdims=True))[clusters] / len(sizes)
        offsets -= np.logaddexp.reduce(offsets, axis=1, keepdims=True)
        self.offsets_, self.classes_ = offsets, classes
        return self

    def _components(self, style: Array) -> Array:
        varying = style[:, style.max(axis=0) > style.min(axis=0)]
        if varying.size == 0:
            return np.zeros((len(style), 1))
        scaled = StandardScaler().fit_transform(varying / np.abs(varying).max(axis=0))
        pca = PCA(min(self.n_components, *scaled.shape), random_state=self.random_state)
        return pca.fit(scaled).transform(scaled)
