import numpy as np
import pytest
import torch

from reference import authors
from stablefit.torch import StableNetWeigher
from support import assert_close
from training import few_digits, trainer


def batches(sizes, width):
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(4, width, generator=generator)
    return [(3 * torch.randn(n, 4, generator=generator) @ mixing).relu().double() for n in sizes]


def test_it_follows_the_procedure_through_the_memory(simd, dtype):
    run = batches([12] * 11 + [5, 20, 12], 301)
    weigher = StableNetWeigher(301, procedure="authors", memory_size=12, random_state=7)
    kind = torch.float32 if dtype == np.float32 else torch.float64
    for batch, expected in zip(run, authors.weights(run, 12, 7), strict=True):
        weights = weigher.to(kind)(batch.to(kind))
        assert expected.std() > 0.02 and weights.dtype == kind
        assert_close(weights, expected, 1e-4 if dtype == np.float32 else 1e-10)
        assert weigher.ess_ == pytest.approx(1 / expected.square().mean().item(), 1e-4)


@pytest.mark.parametrize("shape", [(1, 5), (6, 1), (6, 3)])
@pytest.mark.parametrize("value", [0.0, 1e29])
def test_degenerate_batches_get_equal_weights(shape, value):
    weigher = StableNetWeigher(shape[1], procedure="authors", memory_size=0)
    torch.testing.assert_close(weigher(torch.full(shape, value)), torch.ones(shape[0]))


def test_state_options_and_the_trainer():
    first, second = batches([9, 9], 16)
    weigher, other = (StableNetWeigher(16, procedure="authors") for _ in range(2))
    weigher(first)
    other.load_state_dict(weigher.state_dict())
    assert torch.equal(other.eval()(second), weigher(second)) and other.steps == 1
    assert trainer(weigher=weigher, epochs=1).fit(few_digits()).weigher_.steps == 4
    with pytest.raises(ValueError, match="does not take min_ess"):
        StableNetWeigher(16, procedure="authors", min_ess=0.5)
