import numpy as np
import pytest
from scipy.stats import norm

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._solvers import robust
from stablefit._solvers.evidence import mixture
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.linear import environment_moments
from support import assert_close, correlated, finite_differences

TABLE = correlated(300, 6) * np.linspace(0.5, 2, 300)[:, None]
CODES = np.digitize(range(300), [50, 200])
GROUP_MOMENTS = environment_moments(Rows(TABLE), CODES)


def slow_scores(columns, n_targets):
    X, Y = (
        np.column_stack([np.ones(300), TABLE[:, np.array(sorted(columns), int) - 1]]),
        TABLE[:, :n_targets],
    )
    residuals = Y - X @ np.linalg.lstsq(X, Y)[0]
    loss, spread = (residuals**2).sum() / 300, 0
    for rows in (k == CODES for k in range(3)):
        gradient, own = (
            X[rows].T @ residuals[rows] / rows.sum(),
            (residuals[rows] ** 2).sum() / rows.sum(),
        )
        pull = np.trace(gradient.T @ np.linalg.solve(X.T @ X / 300, gradient))
        spread += rows.mean() * (pull + (own - loss) ** 2 / (2 * loss))
    return loss, spread


@pytest.mark.parametrize("n_targets", [1, 2])
def test_gates_match_the_rows(n_targets):
    gates, used = Gates(GROUP_MOMENTS, n_targets), {3, 5}
    assert gates.scores(used) == pytest.approx(slow_scores(used, n_targets))
    for toggles, adding in [([4, 6], True), ([3, 5], False)]:
        expected = [np.dot(slow_scores(used ^ {j}, n_targets), [1, 20]) for j in toggles]
        assert gates._after_toggling(gates._fit(used)[0], toggles, adding)[0] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("lead", [2, 4])
def test_components_are_regressions_with_normal_noise(lead):
    residuals, forms = _native.components(GROUP_MOMENTS, lead)
    for k in range(3):
        u = np.column_stack([np.ones(300), TABLE])[k == CODES]
        left = u[:, lead:] - u[:, :lead] @ np.linalg.lstsq(u[:, :lead], u[:, lead:])[0]
        deviations = np.sqrt(np.mean(left**2, axis=0) + 1e-3)
        density = (norm.logpdf(left, 0, deviations) - norm.logpdf(0)).sum(axis=1)
        assert_close(u @ residuals[k], left / deviations, 1e-7)
        assert_close(((u @ forms[k]) * u).sum(axis=1), density + np.log(len(u) / 300), 1e-7)


def test_em_finds_the_noise_levels_and_their_evidence():
    rng = np.random.default_rng(0)
    y, deviation = rng.standard_normal(20_000), np.repeat([0.3, 2], [15_000, 5000])
    x = 0.5 * y + deviation * rng.standard_normal(20_000)
    data = StandardisedRows(Rows(np.column_stack([y, x])), 1, 20_000, np.full(2, 99))
    found = mixture.latent(mixture.view(data, [2], []), 2)
    group_moments = data.split(data.rows.X, data.moments, found.odds)
    assert sorted(group_moments[:, 0, 0]) == pytest.approx([0.25, 0.75], abs=0.015)
    noise = x - 0.5 * y
    truth = np.log(0.75 * norm.pdf(noise, 0, 0.3) + 0.25 * norm.pdf(noise, 0, 2)).sum()
    expected = 2 * (truth - norm.logpdf(noise, 0, noise.std()).sum()) - 4 * np.log(20_000)
    assert found.evidence == pytest.approx(expected, abs=20)


@pytest.mark.parametrize(
    ("objective", "size"),
    [
        (robust.irm_objective, 6),
        (lambda x, group_moments, alpha: robust.Adversary(group_moments, alpha, 0.1)(x), 5),
    ],
    ids=["IRM", "SAL"],
)
def test_gradients_match_finite_differences(objective, size):
    at = np.random.default_rng(0).standard_normal(size)
    expected = finite_differences(lambda x: objective(x, GROUP_MOMENTS, 3.0)[0], at, 1e-5)
    assert_close(objective(at, GROUP_MOMENTS, 3.0)[1], expected, 1e-5)
