"""Classification tasks with a shortcut that works in training and fails at test time."""

from colorsys import hsv_to_rgb

import numpy as np
from sklearn.datasets import load_digits

from stablefit._utils.types import Array, RandomSource
from stablefit._utils.validation import check_choice, check_number


def make_context_digits(
    subset: str = "train", *, bias: float = 0.9, shift: int = 0, random_state: RandomSource = None
) -> tuple[Array, Array, Array]:
    """scikit-learn's 8 × 8 digits, on backgrounds whose colour usually gives the label away.

    Parameters
    ----------
    subset : {"train", "test"}, default="train"
        A fixed 60/40 split of the digits, whatever the seed.
    bias : float, default=0.9
        The probability of the label's dominant context. The other nine share the rest, so 0.1
        makes contexts uniform.
    shift : int, default=0
        The dominant context is ``(label + shift) % 10``.
    random_state : int, Generator or None

    Returns
    -------
    images : ndarray of shape (n, 3, 8, 8), float32, roughly within ±0.5
    labels, contexts : ndarray of shape (n,), from 0 to 9

    Examples
    --------
    >>> images, labels, contexts = sf.datasets.make_context_digits(bias=0.9, random_state=0)
    >>> print(images.shape, np.mean(labels == contexts).round(1))
    (1078, 3, 8, 8) 0.9
    """
    check_choice(subset, "subset", ["train", "test"])
    check_number(bias, "bias", 0, 1)
    check_number(shift, "shift", 0, 9, integer=True)
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    rows = np.split(order, [len(order) * 3 // 5])[subset == "test"]
    ink, labels = digits.images[rows, None] / 16, digits.target[rows].astype(np.int64)

    rng = np.random.default_rng(random_state)
    elsewhere = rng.integers(1, 10, len(rows)) * (rng.random(len(rows)) >= bias)
    contexts = (labels + shift + elsewhere) % 10
    palette = np.array([hsv_to_rgb(context / 10, 1, 0.7) for context in range(10)])
    background = palette[contexts] + rng.normal(0, 0.05, (len(rows), 3))
    images = ink + (1 - ink) * background[:, :, None, None] - 0.5
    images += rng.normal(0, 0.05, images.shape)
    return images.astype(np.float32), labels, contexts


def make_nonlinear_shortcut(
    n_samples: int = 2000, *, bias: float = 0.9, random_state: RandomSource = None
) -> tuple[Array, Array]:
    """A table whose shortcut columns depend on the causes but are uncorrelated with them.

    The first five columns, S, are standard normal. With h(s) = cos 2s − e⁻², the label is whether
    h(S₁) + h(S₂) + h(S₃) + (S₄ − S₅) / 2 + 0.2ε is positive. The last three are h(Sⱼ) + 0.2ε in a
    share `bias` of the rows, and elsewhere the same function of fresh noise.

    Parameters
    ----------
    n_samples : int, default=2000
    bias : float, default=0.9
        0 gives a test set in which the shortcut is useless.
    random_state : int, Generator or None

    Returns
    -------
    X : ndarray of shape (n_samples, 8)
    y : ndarray of shape (n_samples,), 0 or 1

    Examples
    --------
    >>> X, y = sf.datasets.make_nonlinear_shortcut(random_state=0)
    >>> np.corrcoef(X[:, 5], [X[:, 0], np.cos(2 * X[:, 0])])[0, 1:].round(1) + 0
    array([0. , 0.8])
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(bias, "bias", 0, 1)
    rng = np.random.default_rng(random_state)

    def h(s: Array) -> Array:
        return np.cos(2 * s) - np.exp(-2)

    causes = rng.standard_normal((n_samples, 5))
    score = h(causes[:, :3]).sum(axis=1) + (causes[:, 3] - causes[:, 4]) / 2
    y = score + rng.normal(0, 0.2, n_samples) > 0
    biased = rng.random((n_samples, 1)) < bias
    source = np.where(biased, causes[:, :3], rng.standard_normal((n_samples, 3)))
    shortcuts = h(source) + rng.normal(0, 0.2, source.shape)
    return np.hstack([causes, shortcuts]), y.astype(np.int64)
