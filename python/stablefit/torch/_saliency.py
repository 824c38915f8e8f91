import torch
from torch import Tensor, nn

from stablefit.torch._arguments import check_tensor
from stablefit.torch._modes import evaluating


def saliency(model: nn.Module, inputs: Tensor, *, target: int | Tensor | None = None) -> Tensor:
    """How strongly each pixel affects a class's score: the absolute gradient of that score.

    The model is run in eval mode. Its modes and its parameters' gradients are left as they were.

    Parameters
    ----------
    model : Module
        From inputs to scores of shape (batch, classes), or (batch,) for regression.
    inputs : Tensor
        Images of shape (batch, channels, height, width), or any other batch.
    target : int or Tensor of shape (batch,), optional
        The class to explain. By default, the predicted one.

    Returns
    -------
    Tensor
        For images, (batch, height, width): the largest value over the channels. Otherwise, the
        shape of `inputs`.

    Examples
    --------
    >>> model = torch.nn.Linear(3, 1, bias=False)
    >>> model.weight.data = torch.tensor([[2.0, -1.0, 0.0]])
    >>> sf.torch.saliency(model, torch.ones(1, 3))
    tensor([[2., 1., 0.]])
    """
    check_tensor(inputs, "inputs")
    if not inputs.is_floating_point() or not inputs.isfinite().all():
        raise ValueError("inputs must be floating-point numbers, with no NaN or infinity.")
    with evaluating(model), torch.inference_mode(False), torch.enable_grad():
        leaf = inputs.detach().clone().requires_grad_()
        scores = model(leaf.clone())  # the model may work in place
        if scores.shape[:1] != leaf.shape[:1]:
            raise ValueError("inputs must be a batch. For one input, pass inputs[None].")
        scores = scores.reshape(len(leaf), -1)
        classes = scores.argmax(dim=1) if target is None else torch.as_tensor(target).clone()
        valid = classes.shape in [(), (len(leaf),)] and not classes.is_floating_point()
        if not valid or classes.min() < 0 or classes.max() >= scores.shape[1]:
            raise ValueError(
                f"target must be a class from 0 to {scores.shape[1] - 1}, or one for each input."
            )
        chosen = scores.gather(1, classes.to(scores.device).long().expand(len(leaf))[:, None])
        magnitude = torch.autograd.grad(chosen.sum(), leaf)[0].abs()
    return magnitude.amax(dim=1) if magnitude.ndim == 4 else magnitude
