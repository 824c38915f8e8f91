"""A model in eval mode: its scores, and the predictions and errors that follow from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stablefit._utils.types import Array
from stablefit._utils.validation import label_codes
from stablefit.metrics import EnvironmentErrors, environment_errors
from stablefit.torch._checkpoint import Record
from stablefit.torch._data import Batch, Batches, Data, Keys
from stablefit.torch._modes import autocast, evaluating
from stablefit.torch._ranks import ONE_PROCESS, Ranks

# One data set, or one for each environment's name. (A Mapping is invariant in its keys.)
EvaluationData: TypeAlias = Data | Mapping[Any, Data]
Metric: TypeAlias = str | Callable[[Array, Array], float] | None


@dataclass
class Scorer:
    model: nn.Sequential  # the backbone and the head
    task: str
    batch_size: int
    keys: Keys
    chosen_precision: torch.dtype | None

    @property
    def device(self) -> torch.device:
        return self._first_parameter.device

    @property
    def precision(self) -> torch.dtype | None:
        """That of the trainer's `autocast` option, or else that of an enclosing autocast."""
        kind = self.device.type
        enclosing = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        return self.chosen_precision or enclosing

    @property
    def _first_parameter(self) -> Tensor:
        return next(self.model.parameters(), torch.empty(0))

    def batches(self, data: Data, ranks: Ranks = ONE_PROCESS) -> Batches:
        return Batches(data, self.batch_size, self._first_parameter, self.keys, ranks)

    def outputs(
        self, batches: Iterable[Batch], layers: nn.Module
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with the output in eval mode of some or all of the model's layers."""
        for batch in batches:
            with evaluating(self.model), torch.no_grad(), autocast(self.device, self.precision):
                output = layers(batch.inputs)
            yield batch, output

    def predict(self, data: Data) -> Tensor:
        scored = self.outputs(self.batches(data).as_given(), self.model)
        return torch.cat([_predictions(scores, self.task).cpu() for _, scores in scored])

    def evaluate(self, data: EvaluationData, metric: Metric) -> EnvironmentErrors:
        return _errors(self.outputs(self._with_environments(data), self.model), self.task, metric)

    def validator(
        self,
        data: EvaluationData | None,
        cached_layers: nn.Module | None,
        uncached_layers: nn.Module,
        monitor: str,
    ) -> Callable[[], Record]:
        """A function that gives the validation error of the model as it then is, if there is data.

        The cached layers run only once, now.
        """
        if data is None:
            return lambda: {}
        rest = nn.Sequential(uncached_layers, self.model[1])
        cache: list[tuple[Batch, Tensor]] = []
        if cached_layers is not None:
            for batch, output in self.outputs(self._with_environments(data), cached_layers):
                cache.append((batch._replace(inputs=None), output.cpu()))
        else:  # score one batch, so that a fault in the data shows now and not after an epoch
            _errors(self.outputs(islice(self._with_environments(data), 1), rest), self.task, None)

        def cached_batches() -> Iterator[Batch]:
            for batch, output in cache:  # copied, because the next layer may work in place
                yield batch._replace(inputs=output.to(self.device, copy=True))

        def validate() -> Record:
            batches = cached_batches() if cache else self._with_environments(data)
            errors = _errors(self.outputs(batches, rest), self.task, None)
            return {"validation": getattr(errors, monitor)}

        return validate

    def _with_environments(self, data: EvaluationData) -> Iterator[Batch]:
        """The batches. Those from a mapping have its key as their environment."""
        named = data if isinstance(data, Mapping) else {None: data}
        for name, dataset in named.items():
            for batch in self.batches(dataset).as_given():
                yield batch if name is None else batch._replace(environments=name)


def _predictions(scores: Tensor, task: str, probabilities: bool = False) -> Tensor:
    if not scores.isfinite().all():
        raise ValueError("The model's scores are not finite. Look for NaN in the inputs.")
    scores = scores.reshape(len(scores), -1).to(torch.promote_types(scores.dtype, torch.float32))
    if task == "regression":
        return scores.squeeze(1)
    if scores.shape[1] == 1:
        scores = functional.pad(scores, (1, 0))  # one logit, for two classes
    return scores.softmax(dim=1) if probabilities else scores.argmax(dim=1)


def _errors(scored: Iterable[tuple[Batch, Tensor]], task: str, metric: Metric) -> EnvironmentErrors:
    """The errors of batches that come with their scores."""
    per_batch = [_outcomes(batch, scores, task, metric) for batch, scores in scored]
    y, predicted, for_metric, environments = map(np.concatenate, zip(*per_batch, strict=True))
    if task == "regression":
        return environment_errors(y, for_metric, environments, metric=metric or "rmse")
    classes = np.arange(for_metric.shape[1]) if for_metric.ndim == 2 else None
    errors = environment_errors(
        y, for_metric, environments, metric=metric or "error_rate", classes=classes
    )
    rate, name = _worst_group(y, predicted, environments)
    return replace(errors, worst_group=rate, worst_group_name=name)


def _outcomes(
    batch: Batch, scores: Tensor, task: str, metric: Metric
) -> tuple[Tensor, Tensor, Tensor, Array]:
    """Each row's target, its prediction, that in the form the metric takes, and its environment."""
    predicted = for_metric = _predictions(scores, task).cpu()
    if metric in ("log_loss", "roc_auc"):
        for_metric = _predictions(scores, task, probabilities=True).cpu()
    targets = batch.targets.cpu().reshape(predicted.shape)
    if targets.dtype is torch.bfloat16:  # which NumPy lacks
        targets = targets.float()
    environments = "all" if batch.environments is None else batch.environments
    return targets, predicted, for_metric, np.broadcast_to(environments, len(predicted))


def _worst_group(
    y: Array, predicted: Array, environments: Array
) -> tuple[float, tuple[object, object]]:
    """The highest error rate of one class in one environment, and that class and environment."""
    classes, class_codes = label_codes(y, "targets")
    names, environment_codes = label_codes(environments, "labels")
    groups, in_group = np.unique(class_codes * len(names) + environment_codes, return_inverse=True)
    rates = np.bincount(in_group, y != predicted) / np.bincount(in_group)
    worst_class, worst_environment = divmod(groups[rates.argmax()], len(names))
    return float(rates.max()), (classes.item(worst_class), names.item(worst_environment))
