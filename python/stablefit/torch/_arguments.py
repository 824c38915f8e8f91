"""Checks of tensors, and the choice of precision and of route that every op makes."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from stablefit._backend import cuda
from stablefit._utils.types import Array, Groups
from stablefit._utils.validation import label_numbers

# A number for each column's group. A list is known on the host, whatever is tracing the tensors.
Labels = list[int] | Tensor | None


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a Tensor; got {type(value).__name__}.")
    eight_bit_float = value.is_floating_point() and value.dtype.itemsize < 2
    if value.is_complex() or eight_bit_float or value.layout != torch.strided:
        raise ValueError(
            f"{name} must be dense and real, and not an 8-bit float; "
            f"got {value.layout}, {value.dtype}."
        )


def check_tensors(required: Mapping[str, Tensor], **optional: Tensor | None) -> None:
    """All must be on the device of the first."""
    given = {**required, **{name: value for name, value in optional.items() if value is not None}}
    first = next(iter(given))
    for name, tensor in given.items():
        check_tensor(tensor, name)
        if tensor.device != given[first].device:
            raise ValueError(
                f"{name} is on {tensor.device}, but {first} is on {given[first].device}."
            )


def check_matrix(x: Tensor, name: str) -> None:
    if x.ndim != 2 or x.numel() == 0:
        hint = f" For a single column, pass {name}[:, None]." if x.ndim == 1 else ""
        raise ValueError(
            f"{name} must be a matrix that is not empty; got shape {tuple(x.shape)}.{hint}"
        )


def check_row_weights(w: Tensor | None, x: Tensor) -> None:
    if w is not None and w.shape != x.shape[:1]:
        raise ValueError(f"w must have shape ({x.shape[0]},); got {tuple(w.shape)}.")


def check_strict(strict: bool) -> None:
    if not isinstance(strict, bool):
        raise ValueError(f"strict must be True or False; got {strict!r}.")


def checked_device(device: str | torch.device) -> torch.device:
    gpu = cuda.resolve(device) if str(device).startswith("cuda") else None
    return torch.device(device) if gpu is None else gpu


def full_dtype(*tensors: Tensor) -> torch.dtype:
    """The type that holds them all, and is float32 at least."""
    return reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)


def precisions(strict: bool, *tensors: Tensor) -> tuple[torch.dtype, torch.dtype]:
    """The type in which a loss holds its rows, and the type of its matrix products.

    Rows are never held in float16, whose squares overflow at 256.
    """
    check_strict(strict)
    full = full_dtype(*tensors)
    if strict or full == torch.float64:
        return full, full
    given = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    products = given if given.is_floating_point else full
    kind = tensors[0].device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        products = torch.get_autocast_dtype(kind)
    return (given if given == torch.bfloat16 else full), products


def has_kernels(x: Tensor) -> bool:
    return x.device.type in ("cpu", "cuda")


def needs_plain_ops(x: Tensor, *others: Tensor | None) -> bool:
    """True on other devices, and under torch.func or forward-mode AD, which would take a custom
    op's derivative for 0."""
    return (
        not has_kernels(x)
        or torch._C._are_functorch_transforms_active()
        or any(
            tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
            for tensor in (x, *others)
        )
    )


def group_labels(groups: Groups | Tensor, n_columns: int) -> Labels:
    if groups is None:
        return None
    if isinstance(groups, np.ndarray) and torch.compiler.is_compiling():
        groups = torch.from_numpy(groups)
    if not isinstance(groups, Tensor):
        return label_numbers(groups, n_columns)
    if groups.shape != (n_columns,):
        raise ValueError(f"groups must have shape ({n_columns},); got {tuple(groups.shape)}.")
    return groups


def as_array(tensor: Tensor) -> Array:
    """A CPU tensor is shared, not copied."""
    return tensor.numpy(force=True)
