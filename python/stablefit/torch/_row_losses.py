"""The trainer's losses. Each gives one value per row, for the row's weight to multiply."""

import sys
from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

RowLoss = Callable[[Tensor, Tensor], Tensor]  # from (scores, targets)

# A pickled trainer names its loss by module, and those of earlier releases use this name.
sys.modules["stablefit.torch._losses"] = sys.modules[__name__]


def _cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] == 1:
        scores = functional.pad(scores, (1, 0))  # one logit, for two classes
    classes = targets.reshape(-1).long()
    valid = (classes == targets.reshape(-1)) & (classes >= 0) & (classes < scores.shape[1])
    if len(classes) != len(scores) or not valid.all():
        raise ValueError(
            f"Each target must be one class from 0 to {scores.shape[1] - 1}, to match the head. "
            'For real-valued targets pass task="regression".'
        )
    return functional.cross_entropy(scores, classes, reduction="none")


def _squared_error(scores: Tensor, targets: Tensor) -> Tensor:
    if scores.numel() != targets.numel():
        raise ValueError(
            f"The head gives shape {tuple(scores.shape)}, "
            f"but the targets have {tuple(targets.shape)}."
        )
    residuals = scores - targets.to(scores).reshape(scores.shape)
    return residuals.square().reshape(len(scores), -1).mean(dim=1)


LOSS_OF_TASK: dict[str, RowLoss] = {"classification": _cross_entropy, "regression": _squared_error}
