"""Selection bias: rows are kept more often where an irrelevant column mimics the target."""

from collections.abc import Sequence

import numpy as np

from stablefit._utils.types import Array, RandomSource
from stablefit._utils.validation import check_choice, check_number

_STRUCTURES = ("independent", "s_to_v", "v_to_s")
_COEF = (1 / 3, -2 / 3, 1, -1 / 3, 2 / 3, -1)
_RATES = (-3.0, -2.0, -1.7, -1.5, -1.3, 1.3, 1.5, 1.7, 2.0, 3.0)
_MAX_VALUES_DRAWN = 1e9


def make_selection_bias(
    n_samples: int = 2000,
    n_features: int = 10,
    *,
    r: float = 1.7,
    structure: str = "independent",
    random_state: RandomSource = None,
) -> tuple[Array, Array]:
    """One environment of the DWR simulation.

    The first half of the columns, S, cause the target: f = Sβ + S₁S₂S₃ and y = f + 0.3ε. The
    others, V, do not. A row is kept with probability ``Π |r|^(−5 |f − sign(r) V_b|)`` over the
    last ``max(1, n_features // 10)`` columns, which ties those to the target.

    Parameters
    ----------
    n_samples : int, default=2000
    n_features : int, default=10
        At least 6.
    r : float, default=1.7
        The bias, with ``abs(r) >= 1``. Its sign is that of the spurious correlation, and 1 means
        no selection.
    structure : {"independent", "s_to_v", "v_to_s"}, default="independent"
        Whether S and V are independent before selection, S drives V, or V drives S.
    random_state : int, Generator or None

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(r=-2, random_state=0)
    >>> print(np.corrcoef(X[:, -1], y)[0, 1].round(1))  # the last column is no cause
    -0.8
    """
    return select_rows(n_samples, n_features, r, structure, _COEF, random_state)


def select_rows(
    n_samples: int,
    n_features: int,
    r: float,
    structure: str,
    coef: Sequence[float],
    random_state: RandomSource,
) -> tuple[Array, Array]:
    """`make_selection_bias` with any coefficients, by rejection sampling."""
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(n_features, "n_features", 6, integer=True)
    check_choice(structure, "structure", _STRUCTURES)
    check_number(r, "r", -100, 100)
    if abs(r) < 1:
        raise ValueError(f"r must be at least 1 or at most -1; got {r}.")
    rng = np.random.default_rng(random_state)
    n_biased, batch = max(1, n_features // 10), max(1, 200_000 // n_features)
    samples, kept, drawn = [], 0, 0
    while kept < n_samples:
        X, signal = _population(rng, batch, n_features, structure, coef)
        distance = np.abs(signal[:, None] - np.sign(r) * X[:, -n_biased:]).sum(axis=1)
        keep = rng.random(batch) < abs(r) ** (-5 * distance)
        samples.append(np.column_stack([X[keep], signal[keep]]))
        kept, drawn = kept + int(keep.sum()), drawn + batch
        too_rare = kept + 5 < drawn / 100
        if too_rare and n_samples * drawn * n_features / (kept + 5) > _MAX_VALUES_DRAWN:
            raise ValueError(
                f"With r={r} and n_features={n_features}, selection kept {kept} of {drawn:,} rows, "
                "so this sample would take too long to draw. Lower abs(r), n_features or n_samples."
            )
    table = np.concatenate(samples)[:n_samples]
    return table[:, :-1].copy(), table[:, -1] + 0.3 * rng.standard_normal(n_samples)


def make_selection_bias_environments(
    n_samples: int = 2000,
    n_features: int = 10,
    *,
    rates: Sequence[float] = _RATES,
    structure: str = "independent",
    random_state: RandomSource = None,
) -> tuple[Array, Array, Array]:
    """Several environments of `make_selection_bias`, stacked, with `n_samples` rows in each.

    `rates` holds each environment's r. The default is the DWR test set: ±1.3, ±1.5, ±1.7, ±2, ±3.

    Returns
    -------
    X, y : ndarray
    environments : ndarray
        Each row's r.

    Examples
    --------
    >>> X, y, rates = sf.datasets.make_selection_bias_environments(100, rates=[-2, 2])
    >>> X.shape, np.unique(rates)
    ((200, 10), array([-2.,  2.]))
    """
    if np.ndim(rates) != 1 or len(rates) == 0:
        raise ValueError(f"rates must be a sequence of one or more numbers; got {rates!r}.")
    # Child streams, so that a training set made from the same seed shares no rows with these.
    streams = np.random.default_rng(random_state).integers(2**63, size=len(rates))
    samples = [
        make_selection_bias(n_samples, n_features, r=r, structure=structure, random_state=seed)
        for r, seed in zip(rates, streams, strict=True)
    ]
    X, y = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
    return X, y, np.repeat(np.asarray(rates, dtype=np.float64), n_samples)


def _population(
    rng: np.random.Generator, n_rows: int, n_features: int, structure: str, coef: Sequence[float]
) -> tuple[Array, Array]:
    """Rows before selection, and their f. Indices past the last column wrap around."""
    n_stable = n_features // 2
    unstable = rng.standard_normal((n_rows, n_features - n_stable))
    noise = rng.standard_normal((n_rows, n_stable + 1))

    def blend(source: Array, count: int, first: float) -> Array:
        j = np.arange(count)
        width = source.shape[1]
        return first * source[:, j % width] + (1 - first) * source[:, (j + 1) % width]

    if structure == "v_to_s":
        stable = blend(unstable, n_stable, 0.2) + noise[:, :n_stable]
    else:
        stable = blend(noise, n_stable, 0.8)
    if structure == "s_to_v":
        unstable += blend(stable, unstable.shape[1], 0.8)
    signal = (stable * np.resize(coef, n_stable)).sum(axis=1) + stable[:, :3].prod(axis=1)
    return np.hstack([stable, unstable]), signal
