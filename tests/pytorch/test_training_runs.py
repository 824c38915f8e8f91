"""Validation, callbacks, precision, schedules, dicts and frozen layers."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import Dataset, TensorDataset

from stablefit.torch import StableNetTrainer
from training import WEIGHTINGS, few_digits, network, regressor, table, trainer


def half_the_slope():
    """Validation rows that a model suits best on its way to the training rows."""
    X, y, environments = table().tensors
    return TensorDataset(X, y / 2, environments)


@pytest.mark.parametrize("monitor", ["mean", "pooled", "worst"])
def test_the_best_epoch_is_kept_and_patience_stops(tmp_path, monitor):
    options = {"lr": 0.01, "patience": 3, "monitor": monitor, "checkpoint": tmp_path / "run.pt"}
    fitted = regressor(**options).fit(table(), validation=half_the_slope())
    errors = [record["validation"] for record in fitted.history_]
    assert 0 < fitted.best_epoch_ == len(errors) - 4 and errors[-4] == min(errors) < errors[-1]
    assert getattr(fitted.evaluate(half_the_slope()), monitor) == min(errors)
    again = regressor(**options).fit(table(), validation=half_the_slope(), resume=True)
    assert again.history_ == fitted.history_
    torch.testing.assert_close(again.model.state_dict(), fitted.model.state_dict())


def test_validation_does_not_change_training():
    data = few_digits()
    plain = trainer().fit(data)
    watched = trainer(monitor="worst_group").fit(data, validation={"all": data})
    assert [r["loss"] for r in watched.history_] == [r["loss"] for r in plain.history_]
    assert plain.best_epoch_ is None


def test_bad_validation_data_fails_before_training():
    untrained = regressor()
    before = deepcopy(untrained.model.state_dict())
    with pytest.raises(ValueError, match=r"\(input, target\) pairs"):
        untrained.fit(table(), validation=TensorDataset(torch.ones(5, 3)))
    torch.testing.assert_close(untrained.model.state_dict(), before)


def test_a_callback_sees_each_epoch_and_can_stop():
    seen = []

    def callback(running):
        seen.append(running.history_[-1]["loss"])
        return len(seen) == 3

    assert [r["loss"] for r in regressor(callback=callback).fit(table()).history_] == seen
    assert len(seen) == 3


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("around", [False, True], ids=["option", "around"])
def test_mixed_precision_learns(kind, around):
    fitted, seen = regressor(autocast=None if around else kind), set()
    fitted.model[1].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    data = table()
    X, y, _ = data.tensors
    with torch.autocast("cpu", kind, enabled=around):
        fitted.model(X)  # fills the cache of cast weights
        error = fitted.fit(data).evaluate(data).worst
        assert error < 0.1 and (fitted.model(X)[:, 0] - y).std() < 0.1
    assert seen - {torch.float32} == {kind} and fitted.model[0].weight.dtype == torch.float32


def test_a_scheduler_that_steps_with_each_batch():
    made = []

    def one_cycle(optimizer):
        made.append(lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=200))
        return made[0]

    fitted = regressor(epochs=20, scheduler=one_cycle, scheduler_interval="batch").fit(table())
    assert made[0].last_epoch == 200 and fitted.evaluate(table()).worst < 0.1


def test_a_plateau_is_judged_on_the_validation_error():
    made = []
    fitted = regressor(
        epochs=4, scheduler=lambda o: made.append(lr_scheduler.ReduceLROnPlateau(o)) or made[0]
    ).fit(table(), validation=half_the_slope())
    assert made[0].best == min(record["validation"] for record in fitted.history_)


class Picks(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs["x"])


def test_batches_that_are_dicts():
    rows = [{"x": x, "y": y, "site": "ab"[site], "note": "text"} for x, y, site in table()]
    expected = regressor().fit(table())
    fitted = regressor(keys=("x", "y", "site")).fit(rows)
    assert fitted.history_ == expected.history_ and list(fitted.evaluate(rows).errors) == ["a", "b"]
    assert torch.equal(fitted.predict([{"x": row["x"]} for row in rows]), expected.predict(table()))
    several = regressor(keys=(["x", "note"], "y"))
    several.model[0].__class__ = Picks
    assert several.fit(rows).history_ == expected.history_
    for keys, message in [(None, "keys=\\("), (("x", "label"), "keys=\\("), (("z", "y"), "'z'")]:
        with pytest.raises(ValueError, match=message):
            regressor(keys=keys).fit(rows)


def test_a_frozen_block_in_eval_mode_does_not_move():
    backbone, head = network()
    backbone.eval()[0].requires_grad_(False)
    before = deepcopy(backbone)
    StableNetTrainer(backbone, head, epochs=1).fit(few_digits())
    torch.testing.assert_close(backbone[0].state_dict(), before[0].state_dict(), rtol=0, atol=0)
    assert not torch.equal(backbone[1][1].running_mean, before[1][1].running_mean)


class Counted(Dataset):
    def __init__(self):
        self.rows, self.reads = few_digits(), 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        self.reads += 1
        return self.rows[row]


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("frozen", [1, 6], ids=["start", "whole"])
def test_cached_features_are_computed_once_and_change_nothing(weighting, frozen):
    histories = []
    for cache in (False, True):
        (backbone, head), data, held = network(dropout=0), Counted(), Counted()
        backbone[:frozen].eval().requires_grad_(False)
        options = {"weighting": weighting, "cache_features": cache, "epochs": 3, "random_state": 0}
        fitted = StableNetTrainer(backbone, head, **options).fit(data, validation=held)
        histories.append([record["loss"] for record in fitted.history_])
    assert histories[1] == pytest.approx(histories[0], rel=1e-3)
    assert (data.reads, held.reads) == (257 * (2 if weighting == "context" else 1), 257)
