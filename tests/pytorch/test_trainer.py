from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import stablefit as sf
from stablefit.torch import StableNetTrainer
from stablefit.torch._context import capturing_maps, channel_means
from training import WEIGHTINGS, digits, few_digits, network, regressor, table, trainer


def test_weights_help_where_the_context_changes():
    train, test = digits(random_state=0), digits("test", bias=0.1, random_state=1)
    options = {"epochs": 30, "lr": 3e-3, "random_state": 0}
    fits = {
        weighting: StableNetTrainer(*network(16, 0), weighting=weighting, **options).fit(train)
        for weighting in WEIGHTINGS
    }
    assert fits["context"].evaluate(test).mean < fits["none"].evaluate(test).mean - 0.05
    assert fits["offsets"].evaluate(test).mean < fits["none"].evaluate(test).mean - 0.05
    # Decorrelation gains too little to show on one seed, but it must favour the unusual rows.
    images, labels, contexts = train.tensors
    features = fits["batch"].model[0](images).split(128)
    for weights in (fits["global"].weights_, torch.cat([*map(fits["batch"].weigher_, features)])):
        assert weights[labels != contexts].mean() > 1.5


@pytest.mark.parametrize("weighting", WEIGHTINGS[:-1])
def test_regression_and_evaluation(weighting):
    data = table()
    fitted = regressor(weighting=weighting, context_layers=[""]).fit(data)
    X, y, environments = data.tensors
    errors = fitted.evaluate(data)
    expected = sf.metrics.environment_errors(y, fitted.predict(TensorDataset(X)), environments)
    assert errors == expected and errors.worst < 0.1
    odd = fitted.evaluate({"odd": DataLoader(data, 7, sampler=range(1, 300, 2))})
    assert odd.errors == {"odd": pytest.approx(errors.errors[1], abs=1e-5)}


def test_sample_weight_follows_rows_through_a_shuffling_loader_with_workers():
    X, y, odd = table().tensors
    loader = DataLoader(TensorDataset(X, y + 50 * odd), 100, shuffle=True, num_workers=1)
    fitted = regressor(weighting="none", epochs=30).fit(loader, sample_weight=1 - odd)
    assert fitted.evaluate(TensorDataset(X, y)).errors["all"] < 0.1


@pytest.mark.parametrize(
    ("weighting", "kind", "has_weights", "has_offsets"),
    [
        ("batch", sf.torch.StableNetWeigher, False, False),
        ("global", sf.torch.StableNetWeigher, True, False),
        ("context", sf.ConfounderBalancer, True, False),
        ("offsets", sf.ContextOffsets, False, True),
        ("none", type(None), False, False),
    ],
)
def test_each_weighting_sets_its_own_attributes(weighting, kind, has_weights, has_offsets):
    fitted = trainer(weighting=weighting, epochs=1).fit(few_digits())
    assert type(fitted.weigher_) is kind
    assert fitted.weights_.shape == (257,) if has_weights else fitted.weights_ is None
    assert fitted.offsets_.shape == (257, 10) if has_offsets else fitted.offsets_ is None
    if kind is sf.torch.StableNetWeigher:
        assert fitted.weigher_.memory == {"batch": "average", "global": "none"}[weighting]


def test_a_given_module_is_used_and_a_given_estimator_is_cloned():
    data, module = few_digits(), sf.torch.StableNetWeigher(16)
    assert trainer(weigher=module, epochs=1).fit(data).weigher_ is module and module.steps == 2
    for weighting, given in [
        ("context", sf.ConfounderBalancer(treatment="classes", min_ess=0.9)),
        ("offsets", sf.ContextOffsets(n_clusters=2)),
    ]:
        used = trainer(weighting=weighting, weigher=given, epochs=1).fit(data).weigher_
        assert used is not given and used.get_params() == given.get_params()


@pytest.mark.parametrize("weighting", ["global", "context"])
def test_the_loss_is_weighted_by_the_learned_and_the_fixed_weights(weighting):
    data, fixed = table(), torch.linspace(0.5, 1.5, 300)
    y = data.tensors[1]
    options = {"context_layers": [""], "lr": 0, "epochs": 1, "batch_size": 300}
    fitted = regressor(weighting=weighting, **options).fit(data, sample_weight=7 * fixed)
    expected = (fitted.weights_ * fixed * (fitted.predict(data) - y).square()).mean()
    assert fitted.weights_.std() > 0.1
    assert fitted.history_[0]["loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_float64_data_suits_a_float32_model():
    data = TensorDataset(*(tensor.double() for tensor in table().tensors))
    assert regressor().fit(data).evaluate(data).worst < 0.1


def test_streams():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(table())

    assert regressor().fit(Stream()).evaluate(Stream()).worst < 0.1
    with pytest.raises(ValueError, match="IterableDataset"):
        regressor(weighting="global").fit(Stream())


def test_global_random_state_is_left_alone():
    data = few_digits()
    untrained, state = trainer(), torch.get_rng_state()
    untrained.fit(data)
    assert torch.equal(torch.get_rng_state(), state)


def test_default_context_layer_is_the_first_block():
    backbone, x = network()[0].eval(), few_digits()[:5][0]
    expected = torch.cat([backbone[:end](x).mean(dim=(2, 3)) for end in (1, 2)], dim=1)
    for layers, width in [(None, 4), (["0", "1"], 12)]:
        with capturing_maps(backbone, x, layers) as maps:
            backbone(x)
        torch.testing.assert_close(channel_means(maps, layers), expected[:, :width])


def test_style_is_the_moments_of_all_but_the_last_stage():
    backbone, x = network()[0], few_digits()[:5][0]
    before = deepcopy(backbone.state_dict())
    style, named = (sf.torch.style_statistics(backbone, x, layers=n) for n in (None, ["0.0"]))
    assert backbone.training and not style.requires_grad
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    for found, maps in [(style, backbone.eval()[0](x)), (named, backbone[0][0](x))]:
        moments = maps.mean(dim=(2, 3)), maps.std(dim=(2, 3), correction=0)
        torch.testing.assert_close(found, torch.cat(moments, dim=1))


@pytest.mark.parametrize("width", [1, 2, 4])
def test_offsets_take_the_context_out_of_the_logits(width):
    """The input says nothing but the context, so the best logits without offsets are equal."""
    context = torch.arange(400) % 2
    y = context ^ (torch.arange(400) < 40)
    data = TensorDataset(context[:, None].float(), y)
    for weighting, odds in [("none", 9), ("offsets", 1)]:
        torch.manual_seed(0)
        fitted = StableNetTrainer(
            nn.Identity(), nn.Linear(1, width), weighting=weighting, context_layers=[""],
            lr=0.2, weight_decay=0, epochs=60, batch_size=400, random_state=0,
        ).fit(data)  # fmt: skip
        scores = nn.functional.pad(fitted.model(torch.ones(1)), (int(width == 1), 0))
        assert (scores[1] - scores[0]).item() == pytest.approx(np.log(odds), abs=0.3)


def test_offsets_count_the_rows_that_the_sampler_draws():
    data = TensorDataset(torch.ones(100, 1), (torch.arange(100) < 10).long())
    fitted = StableNetTrainer(
        nn.Identity(), nn.Linear(1, 2), weighting="offsets", context_layers=[""], epochs=1
    ).fit(DataLoader(data, 8, sampler=range(20)))
    torch.testing.assert_close(fitted.offsets_.exp(), torch.full((100, 2), 0.5))


def test_evaluate_gives_the_pooled_error_and_the_worst_group():
    guesses, y, places = torch.tensor([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 0], [7, 7, 7, 7, 8, 8]])
    data = TensorDataset(torch.eye(2)[guesses], y, places)
    judge = StableNetTrainer(nn.Identity(), nn.Identity())
    errors = judge.evaluate(data)
    assert (errors.mean, errors.pooled) == pytest.approx((3 / 8, 1 / 3))
    assert (errors.worst_group, errors.worst_group_name) == (1, (0, 8))
    right, wrong = np.log1p(np.exp([-1, 1]))
    assert judge.evaluate(data, metric="log_loss").pooled == pytest.approx((2 * right + wrong) / 3)


def test_a_bad_row_is_named_before_it_reaches_the_parameters():
    data, model = table(), regressor()
    data.tensors[0][17, 0] = np.nan
    with pytest.raises(ValueError, match=r"not finite in epoch 1.* row 17"):
        model.fit(data)
    assert all(parameter.isfinite().all() for parameter in model.model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "rff"}, "weighting must be one of"),
        ({"weighting": "context"}, "context_layers"),
        ({"weighting": "context", "context_layers": ["nope"]}, "context_layers"),
        ({"weighting": "offsets"}, "need classes"),
        ({"patience": 2}, "needs validation"),
        ({"monitor": "loss"}, "monitor must be one of"),
        ({"autocast": "bf16"}, "autocast must be"),
        ({"keys": "image"}, "keys must name"),
        ({"callback": []}, "callback must be"),
        ({"cache_features": True}, "needs a frozen backbone"),
        ({"weigher": sf.Decorrelator()}, "must be a StableNetWeigher"),
        ({"task": "classification"}, 'task="regression"'),
        ({"loss": lambda scores, y: (scores - y).mean()}, "one value for each row"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(table())
