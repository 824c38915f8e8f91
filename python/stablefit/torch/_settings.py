"""What decides a run's result, as plain values for a resumed run to compare."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stablefit.torch._row_losses import LOSS_OF_TASK

_IRRELEVANT_OPTIONS = {"sync", "training", "verbose"}  # they do not decide the result


class Settings(TypedDict):
    """A run resumes only if these are the same, but for `epochs`."""

    optimizer: dict[str, object]
    sample_weight: str | None  # a checksum
    task: str
    loss: dict[str, object]
    batch_size: int
    weighting: str
    epochs: int
    data: dict[str, int | None]
    parameters: dict[str, list[int]]  # their shapes
    scheduler: dict[str, object]
    scheduler_interval: str
    weigher: dict[str, object]
    context_layers: Sequence[str] | None
    validation: str | None  # the figure that is monitored


def checksum(values: Tensor) -> str:
    content = values.detach().cpu().contiguous().flatten().view(torch.uint8)
    return f"{zlib.crc32(content.numpy().data):08x}"


def describe_optimizer(optimizer: Optimizer) -> dict[str, object]:
    group = optimizer.param_groups[0]
    options: dict[str, object] = {
        name: group[name] for name in ("betas", "momentum") if name in group
    }
    options |= {name: float(group.get(name) or 0) for name in ("lr", "weight_decay")}
    return describe_options(optimizer, options)


def describe_loss(loss: object) -> dict[str, object]:
    """A function's name and what its code mentions, or an object's type and options."""
    if isinstance(loss, partial):
        return describe_loss(loss.func) | {"options": _plain_values(loss.keywords)}
    if any(loss is default for default in LOSS_OF_TASK.values()):
        return {"type": "default"}
    if not isinstance(loss, FunctionType):
        buffers = dict(loss.named_buffers()) if isinstance(loss, nn.Module) else {}
        return describe_options(loss, getattr(loss, "__dict__", {})) | _plain_values(buffers)
    code, cells = loss.__code__, (cell.cell_contents for cell in loss.__closure__ or ())
    return {
        "type": loss.__name__,
        "names": sorted(code.co_names),
        "numbers": sorted(value for value in code.co_consts if isinstance(value, float)),
        "options": _plain_values(dict(zip(code.co_freevars, cells, strict=True))),
    }


def _plain_values(values: Mapping[str, object]) -> dict[str, object]:
    """The numbers and strings, and a checksum of each tensor that is not learned."""
    return {
        name: checksum(value) if isinstance(value, Tensor) else value
        for name, value in values.items()
        if isinstance(value, int | float | str) or type(value) is Tensor
    }


def describe_options(owner: object, values: Mapping[str, object]) -> dict[str, object]:
    """For `Settings`: the owner's type, and those values that are neither private nor fitted."""
    options = {
        name: value
        for name, value in values.items()
        if name not in _IRRELEVANT_OPTIONS
        and not (name.startswith("_") or name.endswith("_"))
        and _is_plain(without_numpy(value))
    }
    return {"type": type(owner).__name__, **options}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | Counter | None)


def without_numpy(value: Any) -> Any:
    """The same, with Python's numbers in place of NumPy's, which a safe load refuses."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    kind = type(value)
    if kind in (dict, Counter):
        return kind({without_numpy(key): without_numpy(item) for key, item in value.items()})
    return kind(map(without_numpy, value)) if kind in (list, tuple) else value


def difference(there: object, here: object, same_keys: bool) -> str | None:
    """In words, the first difference between a saved setting and the present one.

    Unless `same_keys` is set, dicts are compared only on the keys that both have, because versions
    of torch and of the format differ in the options that they record.
    """
    if not (isinstance(there, dict) and isinstance(here, dict)):
        return f"{there!r} there and {here!r} here" if there != here else None
    for key in there | here if same_keys else [key for key in here if key in there]:
        if there.get(key) != here.get(key):
            return f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
    return None
