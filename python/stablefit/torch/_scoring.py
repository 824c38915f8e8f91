"""A model in eval mode: its scores, and the predictions and errors that follow from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stablefit._data.comm import ALONE, Comm
from stablefit._utils.validation import label_codes
from stablefit.metrics import EnvironmentErrors, environment_errors
from stablefit.torch._data import Batch, Batches, Keys
from stablefit.torch._modes import autocast, evaluating
from stablefit.torch._run import Record


@dataclass
class Scorer:
    model: nn.Sequential  # the backbone and the head
    task: str
    batch_size: int
    keys: Keys
    chosen_precision: torch.dtype | None

    @property
    def like(self) -> Tensor:
        return next(self.model.parameters(), torch.empty(0))

    @property
    def precision(self) -> torch.dtype | None:
        kind = self.like.device.type
        around = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        return self.chosen_precision or around

    def batches(self, data: Any, comm: Comm = ALONE) -> Batches:
        return Batches(data, self.batch_size, self.like, self.keys, comm)

    def scored(self, batches: Iterable[Batch], part: Any) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with what a part of the model makes of it in eval mode."""
        for batch in batches:
            with (
                evaluating(self.model),
                torch.no_grad(),
                autocast(self.like.device, self.precision),
            ):
                output = part(batch.inputs)
            yield batch, output

    def predict(self, data: Any) -> Tensor:
        scored = self.scored(self.batches(data).as_given(), self.model)
        return torch.cat([predictions(scores, self.task).cpu() for _, scores in scored])

    def evaluate(self, data: Any, metric: Any) -> EnvironmentErrors:
        return errors(self.scored(self._labelled(data), self.model), self.task, metric)

    def validator(
        self, data: Any, frozen: Any, stages: nn.Module, monitor: str
    ) -> Callable[[], Record]:
        """What scores the data after each epoch. The `frozen` start runs once, now."""
        if data is None:
            return dict
        rest, kept = nn.Sequential(stages, self.model[1]), []
        if frozen is not None:
            scored = self.scored(self._labelled(data), frozen)
            kept = [batch._replace(inputs=output.cpu()) for batch, output in scored]
        else:  # a fault in the data shows now, and not after an epoch
            errors(self.scored(islice(self._labelled(data), 1), rest), self.task, None)

        def validate() -> Record:
            moved = (b._replace(inputs=b.inputs.to(self.like.device, copy=True)) for b in kept)
            scored = self.scored(moved if kept else self._labelled(data), rest)
            return {"validation": getattr(errors(scored, self.task, None), monitor)}

        return validate

    def _labelled(self, data: Any) -> Iterator[Batch]:
        for name, part in data.items() if isinstance(data, Mapping) else [(None, data)]:
            for batch in self.batches(part).as_given():
                yield batch if name is None else batch._replace(environments=name)


def predictions(scores: Tensor, task: str, probabilities: bool = False) -> Tensor:
    if not scores.isfinite().all():
        raise ValueError("The model's scores are not finite. Look for NaN in the inputs.")
    scores = scores.reshape(len(scores), -1).to(torch.promote_types(scores.dtype, torch.float32))
    if task == "regression":
        return scores.squeeze(1)
    if scores.shape[1] == 1:
        scores = functional.pad(scores, (1, 0))  # one logit, for two classes
    return scores.softmax(dim=1) if probabilities else scores.argmax(dim=1)


def errors(scored: Iterable[tuple[Batch, Tensor]], task: str, metric: Any) -> EnvironmentErrors:
    """Of batches and their scores."""
    parts = []
    for batch, scores in scored:
        guesses = predictions(scores, task).cpu()
        own = "all" if batch.environments is None else batch.environments
        given = guesses
        if metric in ("log_loss", "roc_auc"):
            given = predictions(scores, task, probabilities=True).cpu()
        truth = batch.targets.cpu().reshape(guesses.shape)
        truth = truth.float() if truth.dtype is torch.bfloat16 else truth
        parts.append((truth, guesses, given, np.broadcast_to(own, len(guesses))))
    y, predicted, output, labels = map(np.concatenate, zip(*parts, strict=True))
    if task == "regression":
        return environment_errors(y, output, labels, metric=metric or "rmse")
    classes = np.arange(output.shape[1]) if output.ndim == 2 else None
    result = environment_errors(y, output, labels, metric=metric or "error_rate", classes=classes)
    (kinds, in_kind), (places, in_place) = label_codes(y, "targets"), label_codes(labels, "labels")
    cells, cell = np.unique(in_kind * len(places) + in_place, return_inverse=True)
    rates = np.bincount(cell, y != predicted) / np.bincount(cell)
    kind, place = divmod(cells[rates.argmax()], len(places))
    name = kinds.item(kind), places.item(place)
    return replace(result, worst_group=float(rates.max()), worst_group_name=name)
