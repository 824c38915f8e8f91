import pytest
import torch

import stablefit as sf
from reference import losses as reference


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def sample(n=600, p=8):
    x, noise = torch.randn(2, n, p, generator=seeded(1), dtype=torch.float64)
    return x, x.square() + 0.5 * noise


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("bandwidth", [None, 3.0])
def test_it_estimates_the_exact_statistic(seed, bandwidth):
    x, y = sample()
    bandwidths = [bandwidth or torch.pdist(rows).median() for rows in (x, y)]
    exact = reference.hsic(x, y, bandwidths).item()
    options = {"bandwidth": bandwidth, "generator": seeded(seed)}
    assert sf.torch.hsic_loss(x, y, **options).item() == pytest.approx(exact, rel=0.3)


def test_more_features_come_closer():
    x, y = sample(200)
    found = sf.torch.hsic_loss(x, y, bandwidth=3, n_features=20_000, generator=seeded())
    assert found.item() == pytest.approx(reference.hsic(x, y, [3, 3]).item(), rel=0.04)


def test_a_weight_counts_as_repeated_rows():
    (x, y), counts = sample(60, 2), torch.arange(60) % 4
    x, y = (torch.cat([rows, -rows]) for rows in (x, y))  # so that repeating keeps the mean
    counts = counts.repeat(2)
    repeated = (rows.repeat_interleave(counts, dim=0) for rows in (x, y))
    expected = sf.torch.hsic_loss(*repeated, bandwidth=1, generator=seeded())
    torch.testing.assert_close(
        sf.torch.hsic_loss(x, y, counts, bandwidth=1, generator=seeded()), expected
    )


def test_padding_without_weight_changes_neither_the_bandwidth_nor_the_value():
    x, y = sample(200)
    padded = (torch.cat([rows, torch.full_like(rows, 100)]) for rows in (x, y))
    found = sf.torch.hsic_loss(*padded, torch.arange(400) < 200, generator=seeded())
    expected = sf.torch.hsic_loss(x, y, generator=seeded())
    assert found.item() == pytest.approx(expected.item(), rel=0.1)


def test_the_default_bandwidth_follows_each_scale_and_shift():
    x, y = sample(100)
    expected = sf.torch.hsic_loss(x, y, generator=seeded())
    moved = sf.torch.hsic_loss(1e-20 * x.float(), 1e3 * y.float() + 1e4, generator=seeded())
    assert moved.item() == pytest.approx(expected.item(), rel=1e-3)


def test_labels_with_many_ties_and_constants():
    x = sample(500, 1)[0].requires_grad_()
    rare = (x > 1.5).long()
    exact = reference.hsic(x, rare.double(), [torch.pdist(x).median(), 1]).item()
    loss = sf.torch.hsic_loss(x, rare, generator=seeded())
    assert loss.item() == pytest.approx(exact, rel=0.3)
    constant = torch.ones_like(x, requires_grad=True)
    nothing = sf.torch.hsic_loss(x, constant)
    assert nothing == 0 and not torch.autograd.grad(nothing, constant)[0].any()


def test_each_call_draws_anew_from_its_generator():
    (x, y), generator = sample(50), seeded()
    state = torch.get_rng_state()
    first, second = (sf.torch.hsic_loss(x, y, generator=generator) for _ in range(2))
    assert first != second and first == sf.torch.hsic_loss(x, y, generator=seeded())
    assert torch.equal(state, torch.get_rng_state())
