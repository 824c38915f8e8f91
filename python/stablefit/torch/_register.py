"""What makes a function a differentiable custom op, which every way of capturing a graph keeps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.library import CustomOpDef

from stablefit._utils.validation import check_finite, check_weights
from stablefit.torch._arguments import as_array
from stablefit.torch._arithmetic import without_autocast

Context = Any  # what autograd hands to `setup_context` and `backward`; torch gives it no type

# For ops that wait for the device to check their result. Older versions of torch have no such tag.
WAITS: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)


def register_loss(
    op: CustomOpDef, plain: Callable[..., Tensor], count: int, constants: int = 0
) -> None:
    """Give a loss op its shapes and its backward pass.

    The op takes `count` tensors, then `constants` tensors, then options, and last a flag for each
    of the first `count` that asks for its gradient. It returns the loss and those gradients, which
    share most of their work with it. A gradient that is not asked for is empty. `plain` takes the
    same arguments without the flags, and gives the loss in ops that torch can differentiate.
    """

    def fake(*arguments: Any) -> tuple[Tensor, ...]:
        first, wanted = arguments[0], arguments[-count:]
        loss = first.new_empty((), dtype=torch.promote_types(first.dtype, torch.float32))
        return loss, *(
            tensor.new_empty(tensor.shape) if flag else first.new_empty(0)
            for tensor, flag in zip(arguments, wanted, strict=False)
        )

    def save(ctx: Context, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.options, ctx.wanted = inputs[count + constants : -count], inputs[-count:]
        save_tensors(ctx, [*inputs[: count + constants], *output[1:]])

    def backward(ctx: Context, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        needed, saved = ctx.needs_input_grad, ctx.saved_tensors
        tensors, gradients = saved[:-count], saved[-count:]
        if upstream is None:
            return (None,) * len(needed)
        found: list[Tensor | None]
        if torch.is_grad_enabled() or any(needed[count:]):
            found = differentiate(lambda *at: plain(*at, *ctx.options), tensors, needed, upstream)
        else:
            # A captured graph keeps the flags of its example, which may have needed no gradient.
            if any(need and not flag for need, flag in zip(needed, ctx.wanted, strict=False)):
                gradients = op(*tensors, *ctx.options, *needed[:count])[1:]
            found = [
                upstream * gradient if need else None
                for gradient, need in zip(gradients, needed, strict=False)
            ]
        return *found, *[None] * (len(needed) - len(found))

    op.register_fake(fake)
    op.register_autograd(backward, setup_context=save)


def save_tensors(ctx: Context, tensors: Sequence[Tensor | None]) -> None:
    """Autograd refuses a tensor from inference mode, such as a frozen teacher's, but not a copy."""
    ctx.save_for_backward(
        *(
            tensor.clone() if tensor is not None and tensor.is_inference() else tensor
            for tensor in tensors
        )
    )


def wanted(*tensors: Tensor | None) -> list[bool]:
    """The flags that a loss op ends with."""
    return [
        tensor is not None and tensor.requires_grad and torch.is_grad_enabled()
        for tensor in tensors
    ]


def as_outputs(
    results: Sequence[Tensor | None], inputs: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """A loss and its gradients, in the types and layouts that `register_loss` promises."""
    loss, *gradients = results
    first = inputs[0]
    assert loss is not None and first is not None
    return loss, *(
        first.new_empty(0) if gradient is None or at is None else gradient.to(at).contiguous()
        for gradient, at in zip(gradients, inputs, strict=True)
    )


def differentiate(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor | None],
    needed: Sequence[bool],
    upstream: Tensor,
) -> list[Tensor | None]:
    """The needed gradients of plain ops. They can be differentiated again."""
    chosen = [i for i in range(len(inputs)) if needed[i]]

    def of_chosen(*values: Tensor) -> Tensor:
        replaced = dict(zip(chosen, values, strict=True))
        return function(*(replaced.get(i, given) for i, given in enumerate(inputs)))

    with without_autocast(upstream.device):
        gradients = torch.func.vjp(of_chosen, *(inputs[i] for i in chosen))[1](upstream)
    found = dict(zip(chosen, gradients, strict=True))
    return [found.get(i) for i in range(len(inputs))]


def require_finite(result: Tensor, otherwise: str, **inputs: Tensor | None) -> Tensor:
    """`result`, or an error that locates the bad value in `inputs`, or else says `otherwise`."""
    given = {name: tensor.detach() for name, tensor in inputs.items() if tensor is not None}
    return _require_finite(result, list(given.values()), " ".join(given), otherwise)


@torch.library.custom_op("stablefit::require_finite", mutates_args=(), **WAITS)
def _require_finite(result: Tensor, inputs: Sequence[Tensor], names: str, otherwise: str) -> Tensor:
    if result.isfinite().all():
        return result.clone()
    for name, tensor in zip(names.split(), inputs, strict=True):
        values = np.atleast_1d(as_array(tensor))
        if name == "w":
            check_weights(values, len(values), name)
        check_finite(values, name=name)
    raise ValueError(otherwise)


_require_finite.register_fake(lambda result, *_: torch.empty_like(result))
_require_finite.register_autograd(
    lambda ctx, upstream: (upstream, [None] * ctx.n_inputs, None, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "n_inputs", len(inputs[1])),
)
