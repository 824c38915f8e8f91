"""Wide batches whose values could cost the n × n form its digits, or its speed."""

import numpy as np


def _scaled(X, count, factor):
    return X * np.where(np.arange(X.shape[1]) % (X.shape[1] // count) == 1, factor, 1)


VALUES = {
    "ordinary": lambda X: X,
    "unit rows": lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
    "layer norm": lambda X: (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True),
    "one column 1e3 times": lambda X: _scaled(X, 1, 1e3),
    "one column 1e7 times": lambda X: _scaled(X, 1, 1e7),
    "five columns 1e4 times": lambda X: _scaled(X, 5, 1e4),
    "scales over 30 decades": lambda X: X * np.logspace(0, -30, X.shape[1]),
    "far from 0": lambda X: X.round(1) + 1e5,
    "softmax": lambda X: np.exp(30 * (X - X.max(axis=1, keepdims=True))),
    "mostly dead": lambda X: np.maximum(X - 3, 0),
    "rank one": lambda X: np.outer(X[:, 0], X[0]),
}
