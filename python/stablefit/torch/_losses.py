"""One loss for each row."""

from torch import Tensor
from torch.nn import functional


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
    return (
        (scores - targets.to(scores).reshape(scores.shape))
        .square()
        .reshape(len(scores), -1)
        .mean(1)
    )


def with_offsets(scores: Tensor, offsets: Tensor) -> Tensor:
    """`offsets` has a column for each class up to the last that occurs."""
    width, offsets = scores[0].numel(), offsets.to(scores)
    if width == 1:
        offsets = offsets[:, -1:] - offsets[:, :1]
    return scores + functional.pad(offsets, (0, width - offsets.shape[1])).reshape(scores.shape)


LOSSES = {"classification": _cross_entropy, "regression": _squared_error}
