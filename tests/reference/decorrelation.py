import numpy as np


def centred(X, w):
    X, w = np.asarray(X, np.float64), np.asarray(w, np.float64)
    share = w / w.sum()
    X = X - X[w.argmax()]  # exact for a column such as 1e15 ± 1, where the mean is not
    return X - share @ X, share


def cov(X, w):
    d, share = centred(X, w)
    return (d * share[:, None]).T @ d


def correlation(X, w):
    C = cov(X, w)
    return C / np.sqrt(np.outer(C.diagonal(), C.diagonal()))


def pair_matrix(p, groups=None, pair_weights=None):
    labels = np.arange(p) if groups is None else np.asarray(groups)
    return (labels != labels[:, None]) * (1.0 if pair_weights is None else pair_weights)


def loss(X, w, **pairs):
    return (pair_matrix(np.shape(X)[1], **pairs) * cov(X, w) ** 2).sum()


def gradients(X, w, **pairs):
    d, share = centred(X, w)
    G = pair_matrix(d.shape[1], **pairs) * cov(X, w)
    in_w = 2 * (((d @ G) * d).sum(axis=1) - loss(X, w, **pairs)) / np.sum(w, dtype=np.float64)
    return in_w, 4 * share[:, None] * (d @ G)


def rff(X, frequencies, phases):
    angles = np.asarray(X, np.float64)[:, :, None] * frequencies + phases
    return np.sqrt(2) * np.cos(angles).reshape(len(X), -1)


def rff_grad(X, frequencies, phases, upstream):
    X = np.asarray(X, np.float64)[:, :, None]
    angles = X * frequencies + phases
    in_angle = -np.sqrt(2) * np.sin(angles) * upstream.reshape(angles.shape)
    return (in_angle * frequencies).sum(axis=2), (in_angle * X).sum(axis=0), in_angle.sum(axis=0)


def ess(w, base=None):
    return np.average(w, weights=base) ** 2 / np.average(w**2, weights=base)
