"""From a model's scores to predictions and errors."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stablefit._utils.validation import label_codes
from stablefit.metrics import EnvironmentErrors, environment_errors
from stablefit.torch._data import Batch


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
