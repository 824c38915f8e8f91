import copy
import io

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from reference.decorrelation import correlation, ess
from stablefit.torch import StableNetWeigher


@pytest.fixture(params=["average", "queue", "none"])
def memory(request):
    return request.param


def batch(seed, n=128):
    X = np.random.default_rng(seed).standard_normal((n, 8), dtype=np.float32)
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    return torch.from_numpy(X)


def share_left(x, w):
    return correlation(x.numpy(), w.numpy())[0, 1] / np.corrcoef(x.numpy().T)[0, 1]


@pytest.mark.parametrize("seed", range(1000, 1010))
def test_defaults_cut_a_strong_correlation_by_a_third(seed):
    weigher, x = StableNetWeigher(8, random_state=seed), batch(seed)
    w = weigher(x)
    assert share_left(x, w) <= 2 / 3
    assert w.mean() == pytest.approx(1, abs=1e-6)
    assert weigher.ess_ == pytest.approx(ess(w.numpy()), abs=1e-6) and weigher.ess_ >= 0.3
    assert weigher.dependence_ < weigher.dependence_before_ / 2
    assert f"last ESS {weigher.ess_:.3f}" in repr(weigher)


def test_it_keeps_working_with_a_full_memory(memory):
    weigher = StableNetWeigher(8, memory=memory, random_state=0)
    left = [share_left(batch(step), weigher(batch(step))) for step in range(80)]
    assert np.mean(np.abs(left[60:])) < 0.55


def test_the_memory_changes_the_weights(memory):
    first, second = (StableNetWeigher(8, memory=memory, random_state=0) for _ in range(2))
    first(batch(0)), second(batch(1))
    assert torch.equal(first(batch(2)), second(batch(2))) == (memory == "none")


def test_what_the_memories_hold():
    queue, average = (StableNetWeigher(8, memory=m, memory_size=5) for m in ("queue", "average"))
    a, b = batch(0, 4), batch(1, 3)
    weights = [queue(a), queue(b)]
    assert torch.equal(queue.memory_features, torch.cat([b, a[:2]]))
    assert torch.equal(queue.memory_weights, torch.cat([weights[1], weights[0][:2]]))
    average(a), average(b)
    torch.testing.assert_close(
        average.memory_features[:4], torch.cat([0.9 * a[:3] + 0.1 * b, a[3:]])
    )


def test_any_batch_size_and_an_exact_reload(memory):
    weigher = StableNetWeigher(8, memory=memory)
    for step, n in enumerate([37, 128, 1, 200, 2, 5000]):
        file, reloaded = io.BytesIO(), StableNetWeigher(8, memory=memory)
        torch.save(weigher.state_dict(), file)
        reloaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        w = weigher(batch(step, n))
        assert w.shape == (n,) and w.mean() == pytest.approx(1, abs=1e-6)
        assert torch.equal(w, reloaded(batch(step, n)))


def test_torchs_seed_decides_the_default_one():
    seeds = [(torch.manual_seed(seed), int(StableNetWeigher(8).seed))[1] for seed in (0, 0, 1)]
    assert seeds[0] == seeds[1] != seeds[2]


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 1e35, None])
def test_bad_batches_and_eval_mode_leave_the_state(memory, value):
    weigher, x = StableNetWeigher(8, memory=memory), batch(1)
    weigher(batch(0))
    before = copy.deepcopy(weigher.state_dict())
    if value is None:
        assert weigher.eval()(x).std() > 0.5
    else:
        x[5, 3] = value
        with pytest.raises(ValueError, match=r"features (contains .* column 3, row 5|has values)"):
            weigher(x)
    torch.testing.assert_close(weigher.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_precisions(kind):
    x = batch(0).to(kind).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        w = StableNetWeigher(8, random_state=0).to(kind)(x)
    with torch.no_grad():
        expected = StableNetWeigher(8, random_state=0)(x.double())
    assert w.dtype == torch.promote_types(kind, torch.float32) and not w.requires_grad
    torch.testing.assert_close(w.double(), expected, rtol=0, atol=0.01)


def test_dead_features_and_one_feature(memory):
    weigher = StableNetWeigher(8, memory=memory, random_state=0)
    for _ in range(3):
        assert torch.equal(weigher(torch.full((50, 8), 0.1)), torch.ones(50))
        assert torch.equal(StableNetWeigher(1)(batch(0)[:, :1]), torch.ones(128))
    x = batch(0)
    x[:, 2:] = 0
    assert share_left(x[:, :2], StableNetWeigher(8, random_state=0)(x)) < 0.5


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_feature_that_goes_constant_is_as_if_it_always_was(value):
    gone, always = (StableNetWeigher(8, random_state=0) for _ in range(2))
    for step in range(150):
        x = batch(step)
        dead = torch.cat([x[:, :4], torch.full((128, 4), value)], dim=1)
        gone(x if step < 20 else dead), always(dead)
    assert gone.dependence_ == pytest.approx(always.dependence_, rel=0.05)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_is_refused(reentrant):
    weigher, x = StableNetWeigher(8), batch(0).requires_grad_()
    loss = checkpoint(lambda x: weigher(x) @ x.square().sum(dim=1), x, use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="outside the checkpointed function"):
        loss.backward()
    assert weigher.steps == 1


def test_limits():
    reached = []
    for floor in (0.6, 0.8, 1):
        weigher = StableNetWeigher(
            8, min_ess=floor, min_weight=0.25, max_weight=1.5, random_state=0
        )
        w = weigher(batch(0))
        assert 0.25 <= w.min() <= w.max() <= 1.5 and weigher.ess_ >= floor
        reached.append(weigher.ess_)
    assert reached == sorted(reached)


@pytest.mark.parametrize("shape", [(0, 8), (4, 7), (8,), (4, 8, 2)])
def test_bad_shapes(shape):
    with pytest.raises(ValueError, match=r"features must have shape \(batch, 8\)"):
        StableNetWeigher(8)(torch.ones(shape))


def test_an_oversized_batch_is_refused():
    with pytest.raises(ValueError, match="too many"):
        StableNetWeigher(512)(torch.ones(1, 1).expand(10**7, 512))


@pytest.mark.parametrize("option", [{"memory": "ring"}, {"min_ess": 2}, {"n_frequencies": 0}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        StableNetWeigher(8, **option)
