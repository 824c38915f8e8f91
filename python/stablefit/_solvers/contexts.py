"""Each row's context, from its style, and how common the classes are there.

Clusters of style predict the class for one of two reasons. They may be contexts, which a model
should not lean on. Or they may be the classes themselves, and then nothing must be removed. The
difference shows in the rows that style gets wrong. A cow on a beach looks as much like a beach as
any camel does, but where style is the class, only borderline rows are misjudged. So there are two
kinds of offsets, and that evidence decides how much of each to use:

- Direct offsets cluster the main axes of style. They gain most where there is a shortcut.
- Cautious offsets first take out what the class does to the style within a context.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from stablefit._solvers.linear import logistic_model
from stablefit._utils.types import Array
from stablefit._utils.validation import members

_AXES_FOR_EACH_COMPONENT = 5  # the cautious components are chosen among this many more
_ROUNDS = 4  # of estimating the classes' effects and the contexts in turn
# The direct offsets get no weight at the first figure of a pair, and full weight at the second.
_SURE_ERRORS = (0.1, 0.2)
_INFORMATION = (0.1, 0.25)
_LEAST_ERRORS = 0.01  # a share of the rows. With fewer exceptions, style and class are the same
_CONTEXT_PENALTY = 1 / 30  # of the classifier of partly known contexts


class Contexts(NamedTuple):
    offsets: Array  # (rows, classes): log-probabilities
    clusters: Array  # each row's, in one clustering that stands for the rest
    distances: Array  # of each row from what is typical of its cluster
    is_shortcut: bool  # whether the clusters look like contexts that give the class away


@dataclass(frozen=True)
class Classes:
    """The rows' classes and weights. A row with no weight has no say in anything."""

    codes: Array
    count: int
    weights: Array
    smoothing: float

    @property
    def used(self) -> Array:
        return self.weights > 0

    def table(self, clusters: Array, *, weighted: bool = True) -> Array:
        """The weight of each class in each cluster, or its number of rows that have weight."""
        counts = np.zeros((clusters.max() + 1, self.count))
        np.add.at(counts, (clusters, self.codes), self.weights if weighted else self.used)
        return counts

    def log_shares(self, clusters: Array) -> Array:
        """For each row, the log-frequencies of the classes in its cluster."""
        return log_softmax(np.log(self.table(clusters) + self.smoothing), axis=1)[clusters]

    def information(self, offsets: Array) -> float:
        """The share of the classes' entropy that these log-probabilities explain."""
        rows = np.arange(len(self.codes))
        entropy = -self.weights @ self.log_shares(np.zeros_like(rows))[rows, self.codes]
        return 1 + float(self.weights @ offsets[rows, self.codes] / entropy) if entropy else 0.0


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.interp(value, ends, (0, 1)))


def _standardised(style: Array, used: Array) -> Array:
    """The columns that vary, or one of zeros if none does."""
    varying = style[:, style[used].max(axis=0) > style[used].min(axis=0)]
    if varying.size == 0:
        return np.zeros((len(style), 1))
    varying = varying / np.abs(varying[used]).max(axis=0)  # so that no square overflows
    return StandardScaler().fit(varying[used]).transform(varying)


@dataclass(frozen=True)
class Clustering:
    """The search for contexts that are not known."""

    classes: Classes
    n_components: int
    sizes: Sequence[int]
    random_state: int | None

    def contexts(self, style: Array) -> Contexts:
        classes, axes = self.classes, self._principal_axes(style)
        points = axes[:, : self.n_components]
        clusterings = [self._k_means(points, size) for size in self.sizes]
        offsets = self._offsets(clusterings)
        trust = _ramp(classes.information(offsets), _INFORMATION)
        if trust > 0:
            trust = min(trust, _ramp(self._sure_errors(points), _SURE_ERRORS))
        if trust < 1:
            adjusted = self._without_class_effects(axes)
            cautious = [self._k_means(adjusted, size) for size in self.sizes]
            offsets = log_softmax(trust * offsets + (1 - trust) * self._offsets(cautious), axis=1)
            if trust < 1 / 2:
                points, clusterings = adjusted, cautious
        clusters = clusterings[self._shown]
        centres = np.array(
            [points[rows].sum(axis=0) / max(len(rows), 1) for rows in members(clusters)]
        )
        distances = np.linalg.norm(points - centres[clusters], axis=1)
        return Contexts(offsets, clusters, distances, trust >= 1 / 2)

    @property
    def _shown(self) -> int:
        """The position of the median size."""
        return int(np.argsort(self.sizes)[(len(self.sizes) - 1) // 2])

    def _principal_axes(self, style: Array) -> Array:
        used = self.classes.used
        scaled = _standardised(style, used)
        if not scaled.any():
            return scaled
        count = min(_AXES_FOR_EACH_COMPONENT * self.n_components, *scaled[used].shape)
        pca = PCA(count, random_state=self.random_state).fit(scaled[used])
        return pca.transform(scaled).astype(np.float64)

    def _k_means(self, points: Array, size: int) -> Array:
        known = points[self.classes.used]
        distinct = len(np.unique(known.round(4), axis=0))
        k_means = KMeans(min(size, distinct), random_state=self.random_state)
        return k_means.fit(known).predict(points)

    def _offsets(self, clusterings: list[Array]) -> Array:
        total = sum(self.classes.log_shares(clusters) for clusters in clusterings)
        return log_softmax(total / len(clusterings), axis=1)

    def _sure_errors(self, points: Array) -> float:
        """A linear classifier's error rate on the half of the rows that it is surest of, over its
        error rate on all of them."""
        used = self.classes.used
        points, codes = points[used] / points[used].std(), self.classes.codes[used]
        model = _logistic(points, codes)
        confidence = model.predict_proba(points).max(axis=1)
        sides = np.sign(confidence - np.median(confidence))[model.predict(points) != codes]
        in_surer_half = (1 + sides).sum() / 2  # a tie counts as a half
        expected = max(len(sides), _LEAST_ERRORS * len(codes)) / 2
        return (in_surer_half + 1 / 2) / (expected + 1 / 2)  # a handful of rows decides nothing

    def _without_class_effects(self, axes: Array) -> Array:
        """The main components of style, in the model style = class effect + context + noise."""
        classes, used = self.classes, self.classes.used
        flags = (classes.codes[:, None] == np.arange(classes.count)) * used[:, None] * 1.0
        class_means = flags.T @ axes / np.maximum(flags.sum(axis=0), 1)[:, None]
        # The first clusters are of the rows themselves, on the axes that vary within the classes.
        points = axes @ self._main_directions(axes - flags @ class_means)
        for _ in range(_ROUNDS):
            clusters = self._k_means(points, self.sizes[self._shown])
            counts = classes.table(clusters, weighted=False)
            shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            within = (flags - shares[clusters]) * used[:, None]
            # A class that shares no cluster with another keeps its whole mean as its effect.
            gram = within.T @ within + np.eye(classes.count)
            residuals = axes - flags @ np.linalg.solve(gram, within.T @ axes + class_means)
            points = residuals @ self._main_directions(residuals)
        return points

    def _main_directions(self, rows: Array) -> Array:
        centred = rows[self.classes.used] - rows[self.classes.used].mean(axis=0)
        return np.linalg.eigh(centred.T @ centred)[1][:, -self.n_components :]


def _logistic(
    X: Array, codes: Array, weights: Array | None = None, penalty: float = 1
) -> LogisticRegression:
    return logistic_model(penalty, max_iter=2000).fit(X, codes, weights)


def from_labels(style: Array, classes: Classes, labels: Array) -> Contexts:
    """`labels` has each row's context as a code, or -1. Two contexts must have rows with weight."""
    known, used = labels >= 0, classes.used
    clusters, distances = labels, np.zeros(len(labels))
    if known.all():
        offsets = classes.log_shares(labels)
    else:
        # Rare pairs of class and context count for more, or the classifier would learn the class.
        teach, X = known & used, _standardised(style, used)
        X /= np.sqrt(X.shape[1])
        cells = labels[teach] * classes.count + classes.codes[teach]
        weights = np.bincount(cells)[cells] ** -0.5
        model = _logistic(X[teach], labels[teach], weights / weights.mean(), _CONTEXT_PENALTY)
        scores = model.predict_log_proba(X)
        clusters = np.where(known, labels, model.classes_[scores.argmax(axis=1)])
        distances = np.where(known, 0, -scores.max(axis=1))
        offsets = classes.log_shares(clusters)
        # A guessed context blurs the classes' frequencies. How sure the guess is sharpens them.
        if trust := _ramp(classes.information(offsets), _INFORMATION):
            by_scores = _logistic(scores[used], classes.codes[used], classes.weights[used])
            sharp = offsets.copy()
            sharp[:, by_scores.classes_] = by_scores.predict_log_proba(scores)
            offsets[~known] = log_softmax(trust * sharp + (1 - trust) * offsets, axis=1)[~known]
    return Contexts(offsets, clusters, distances, classes.information(offsets) > _INFORMATION[0])
