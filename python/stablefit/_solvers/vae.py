"""A variational auto-encoder for 0/1 vectors: a linear Gaussian encoder, a logistic decoder."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from stablefit._solvers.ess_search import Limits
from stablefit._solvers.ratio import Encoder
from stablefit._utils.types import Array

_SCORING_DRAWS = 16
_RIDGE = 1e-3


def _unpack(flat: Array, width: int, latent: int) -> tuple[Array, Array, Array]:
    """The encoder and the decoder, each with its intercepts first, and the log deviations."""
    encoder, decoder, logs = np.split(flat, np.cumsum([(width + 1) * latent, (latent + 1) * width]))
    return encoder.reshape(-1, latent), decoder.reshape(-1, width), logs


def negative_elbo(flat: Array, bundles: Array, shares: Array, noise: Array) -> tuple[float, Array]:
    """With one fixed draw of the noise for each row, so that L-BFGS applies. Also its gradient."""
    encoder, decoder, logs = _unpack(flat, bundles.shape[1], noise.shape[1])
    mean, deviation = encoder[0] + bundles @ encoder[1:], np.exp(logs)
    code = mean + deviation * noise
    odds = decoder[0] + code @ decoder[1:]
    each = (np.logaddexp(0, odds) - bundles * odds).sum(axis=1) + np.square(mean).sum(axis=1) / 2
    loss = shares @ each + (deviation**2 / 2 - logs - 0.5).sum() + _RIDGE / 2 * flat @ flat
    in_odds = shares[:, None] * (expit(odds) - bundles)
    in_code = in_odds @ decoder[1:].T
    in_mean = in_code + shares[:, None] * mean
    gradients = [in_mean.sum(axis=0), bundles.T @ in_mean, in_odds.sum(axis=0), code.T @ in_odds]
    gradients.append((in_code * noise).sum(axis=0) * deviation + deviation**2 - 1)
    return loss, np.concatenate([gradient.ravel() for gradient in gradients]) + _RIDGE * flat


def fit_encoder(
    bundles: Array, shares: Array, latent: int, limits: Limits, rng: np.random.RandomState
) -> tuple[Encoder, bool]:
    """The encoder, and whether it converged. A bundle as short as a code is its own code."""
    if (short := bundles.shape[1]) <= latent:
        return Encoder(
            2 * np.eye(short), -np.ones(short), np.zeros(short), np.zeros((1, short))
        ), True
    width, half = bundles.shape[1], rng.standard_normal(((len(bundles) + 1) // 2, latent))
    noise = np.vstack([half, -half])[: len(bundles)]
    start = 0.1 * rng.standard_normal((width + 1) * latent + (latent + 1) * width + latent)
    bounds = [(None, None)] * (len(start) - latent) + [(-5, 1)] * latent
    options = {"maxiter": limits.max_iter, "gtol": max(limits.tol, 1e-8), "ftol": 1e-7}
    result = minimize(
        negative_elbo,
        start,
        (bundles, shares, noise),
        "L-BFGS-B",
        True,
        bounds=bounds,
        options=options,
    )
    encoder, _, logs = _unpack(result.x, width, latent)
    draws = rng.standard_normal((_SCORING_DRAWS // 2, latent))
    return Encoder(
        encoder[1:], encoder[0], np.exp(logs), np.vstack([draws, -draws])
    ), result.status != 1
