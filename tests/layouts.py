"""The ways in which an array can lie in memory."""

import numpy as np


def unaligned(X):
    buffer = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    buffer[:] = X
    return buffer


def read_only(X):
    X.flags.writeable = False
    return X


LAYOUTS = {
    "C": lambda X: X,
    "F": np.asfortranarray,
    "row steps": lambda X: np.repeat(X, 2, axis=0)[::2],
    "column steps": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "NaN between rows": lambda X: np.pad(X, [(0, 0), (0, 1)], constant_values=np.nan)[:, :-1],
    "rows reversed": lambda X: X[::-1],
    "columns reversed": lambda X: np.asfortranarray(X)[:, ::-1],
    "sliding window": lambda X: np.lib.stride_tricks.sliding_window_view(
        X.ravel().cumsum()[: len(X) + X.shape[1] - 1], X.shape[1]
    ),
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
}
