"""A converged linear probe on frozen features: the splits, the methods and the remedies."""

from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.decomposition import PCA

import stablefit as sf

RIDGE = 0.01  # plain training's best, of 0.001 to 0.1


def flexible(y, domains, seed):
    return sf.datasets.split_flexible(y, domains, random_state=seed)


def unbalanced(y, domains, seed):
    return sf.datasets.split_unbalanced(y, domains, target=seed % 4, random_state=seed)


def led(y, domains, seed, ratio):
    """Test on 30 images of each class and domain, and train on as many others as `ratio` allows."""
    rng = np.random.default_rng(seed)
    train, test, parts = [], [], [ratio, 1, 1, 1]
    for label in np.unique(y):
        cells = [rng.permutation(np.flatnonzero((y == label) & (domains == d))) for d in range(4)]
        cells = [cells[d] for d in rng.permutation(4)]
        unit = min((len(cell) - 30) // part for cell, part in zip(cells, parts, strict=True))
        train += [cell[30 : 30 + unit * part] for cell, part in zip(cells, parts, strict=True)]
        test += [cell[:30] for cell in cells]
    return np.concatenate(train), np.concatenate(test)


SPLITS = {
    "Flexible": flexible,
    "Unbalanced": unbalanced,
    "5:1": partial(led, ratio=5),
    "90%": partial(led, ratio=27),
    "No shift": partial(led, ratio=1),
}


class Probe:
    """One split. A method is a function of it, which gives the options of `accuracy`."""

    def __init__(self, data, train, test, seed, ridge=RIDGE):
        self.features, self.style, self.y, self.domains = (values[train] for values in data)
        self.y_test, self.test_domains = data.labels[test], data.contexts[test]
        self.seed, self.ridge = seed, ridge
        # A rotation changes no result, and lets the descent scale each direction.
        pca = PCA(svd_solver="covariance_eigh").fit(self.features)
        scale = np.sqrt(pca.explained_variance_.mean())
        self.X, self.X_test = (pca.transform(data.features[at]) / scale for at in (train, test))
        self.variances = pca.explained_variance_ / scale**2
        cells = self.y * (self.domains.max() + 1) + self.domains
        self.share = np.bincount(cells)[cells] / np.bincount(self.y)[self.y]  # of its class

    def fit(self, offsets=0.0, weights=None, ridge=None):
        """The intercepts, and below them the coefficients."""
        flags, ridge = np.eye(self.y.max() + 1)[self.y], ridge or self.ridge
        w = np.full(len(flags), 1 / len(flags)) if weights is None else weights / weights.sum()
        steps = np.r_[3, (0.05 * self.variances + ridge) ** -0.5][:, None]

        def objective(point):
            coef = steps * point.reshape(len(steps), -1)
            logs = log_softmax(self.X @ coef[1:].astype("f") + coef[0] + offsets, axis=1)
            errors = (np.exp(logs) - flags) * w[:, None]
            slope = np.vstack(
                [errors.sum(axis=0), self.X.T @ errors.astype("f") + ridge * coef[1:]]
            )
            value = ridge / 2 * np.sum(coef[1:] ** 2) - w @ (logs * flags).sum(axis=1)
            return value, (steps * slope).ravel()

        start = np.zeros(steps.size * flags.shape[1])
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"gtol": 1e-4})
        assert np.abs(found.jac).max() < 1e-3, "the probe did not converge"
        return steps * found.x.reshape(len(steps), -1)

    def predict(self, X, **options):
        coef = self.fit(**options)
        return (X @ coef[1:] + coef[0]).argmax(axis=1)

    def accuracy(self, **options):
        return 100 * np.mean(self.predict(self.X_test, **options) == self.y_test)


def counted(probe, groups):
    counts = np.ones((groups.max() + 1, probe.y.max() + 1))
    np.add.at(counts, (groups, probe.y), 1)
    return {"offsets": np.log(counts / counts.sum(axis=1, keepdims=True))[groups]}


def batch_weights(probe, features=None, epochs=3, **options):
    """Frozen features' weights do not follow the head, so training sees each row's mean weight."""
    features = torch.from_numpy(probe.features if features is None else features)
    weigher = sf.torch.StableNetWeigher(features.shape[1], random_state=probe.seed, **options)
    weights, rng = np.zeros(len(features)), np.random.default_rng(probe.seed)
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(features)), len(features) // 128):
            weights[rows] += weigher(features[rows]).numpy()
    return {"weights": weights}


def global_weights(probe, features=None, **options):
    features = torch.from_numpy(probe.features if features is None else features)
    weigher = sf.torch.StableNetWeigher(
        features.shape[1], memory="none", random_state=probe.seed, **options
    )
    return {"weights": weigher(features).numpy()}


def context_weights(probe):
    """As the trainer's: the means of the stem's 64 channels, balanced between the classes."""
    balancer = sf.ConfounderBalancer(
        treatment="classes", min_ess=0.1, min_weight=0.03, tol=1e-3, verbose=False
    )
    return {"weights": balancer.fit(probe.style[:, :64], probe.y).weights_}


def within_classes(probe):
    weights = batch_weights(probe)["weights"]
    return {"weights": weights / (np.bincount(probe.y, weights) / np.bincount(probe.y))[probe.y]}


def scores_and_style(probe):
    """Few features, chosen to be about the class or about the context."""
    flags = np.eye(probe.y.max() + 1)[probe.y]
    scores = probe.X[:, :64] @ np.linalg.lstsq(probe.X[:, :64], flags - flags.mean(axis=0))[0]
    style = (probe.style - probe.style.mean(axis=0)) / (probe.style.std(axis=0) + 1e-9)
    features = np.column_stack([scores, PCA(3, random_state=0).fit_transform(style)])
    return global_weights(probe, features)


METHODS = {
    "Plain training": lambda probe: {},
    '`"offsets"`': lambda p: {"offsets": sf.ContextOffsets().fit(p.style, p.y).offsets_},
    "Offsets by class alone": lambda probe: counted(probe, np.zeros_like(probe.y)),
    "Classes weighted equally": lambda probe: {"weights": 1 / np.bincount(probe.y)[probe.y]},
    "Oracle: offsets by true domain": lambda probe: counted(probe, probe.domains),
    '`"batch"`, the paper\'s': batch_weights,
    '`"batch"`, by the authors\' procedure': partial(batch_weights, procedure="authors"),
    '`"global"`': global_weights,
    '`"context"`': context_weights,
}
REMEDIES = {
    '`"batch"` as it is': batch_weights,
    "The authors' procedure": partial(batch_weights, procedure="authors"),
    "`min_ess=0.8`": partial(batch_weights, min_ess=0.8),
    "`min_ess=0.1`": partial(batch_weights, min_ess=0.1),
    "The paper's `frequency_scale=1`": partial(batch_weights, frequency_scale=1),
    "Each class keeps its total weight": within_classes,
    "All rows at once": global_weights,
    "All rows, 32 of the features": lambda p: global_weights(p, p.features[:, ::16]),
    "All rows, 16 principal components": lambda p: global_weights(p, p.X[:, :16]),
    "All rows, 7 class scores and 3 style components": scores_and_style,
    "Oracle: a class's three domains weigh the same": lambda p: {"weights": 1 / p.share},
}


def dependence(probe, weights):
    """The paper's loss on all rows, over what it is without weights."""
    rng, X = np.random.default_rng(probe.seed), probe.features
    X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9)
    waves = rng.normal(0, 0.5, (X.shape[1], 1)), rng.uniform(0, 2 * np.pi, (X.shape[1], 1))
    after, before = (
        sf.kernels.rff_loss_and_grad(X, w, *waves)[0] for w in (weights, np.ones(len(X)))
    )
    return after / before


def remedy(probe, method):
    """Accuracy, the ESS, a rare context's weight over a common one's, the loss, a correlation."""
    weights, rare = method(probe)["weights"], probe.share < 0.5
    by_class = weights / (np.bincount(probe.y, weights) / np.bincount(probe.y))[probe.y]
    ranks = (values.argsort().argsort() for values in (weights, np.linalg.norm(probe.X, axis=1)))
    return (
        probe.accuracy(weights=weights),
        weights.mean() ** 2 / np.mean(weights**2),
        by_class[rare].mean() / by_class[~rare].mean(),
        dependence(probe, weights),
        np.corrcoef(*ranks)[0, 1],
    )
