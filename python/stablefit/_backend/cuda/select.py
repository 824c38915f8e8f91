"""Which primitives a device gets: our kernels, once they have passed a check there."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import Tensor

from stablefit._backend import cuda
from stablefit._backend.cuda import dispatch
from stablefit._backend.cuda.check import self_check
from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.plain import Plain
from stablefit._utils.messages import warn
from stablefit._utils.warning_classes import FallbackWarning

_SWITCH = "STABLEFIT_CUDA_KERNELS"
_chosen: dict[torch.device, Plain] = {}
_lock = threading.Lock()


def handles(x: Tensor) -> bool:
    return cuda.holds(x)


@contextmanager
def primitives(device: torch.device) -> Iterator[Plain]:
    """The device's primitives, with autocast off and a note on running out of memory."""
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            with _lock:
                if device not in _chosen:
                    _chosen[device] = _choose(device)
            yield _chosen[device]
    except torch.OutOfMemoryError as error:
        error.add_note(
            f"stablefit ran out of memory on {device}. Use fewer rows, float32, or the CPU."
        )
        raise


def _choose(device: torch.device) -> Plain:
    if os.environ.get(_SWITCH) == "0":
        cuda.in_use[str(device)] = f"torch: {_SWITCH} is 0"
        return Plain()
    try:
        module = import_module(cuda.MODULE)
        self_check(Kernels(module, dispatch.WIDEST), device)
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernels, so the next call checks again
    except (ImportError, RuntimeError) as error:
        missing = isinstance(error, ModuleNotFoundError)
        reason = "they were not built, which needs nvcc" if missing else str(error)
        cuda.in_use[str(device)] = f"torch: {reason}"
        warn(
            f"stablefit's CUDA kernels are not used on {device}: {reason}. "
            "The same maths runs more slowly, in torch ops, and a weigher's step on the CPU. "
            f"If later CUDA calls fail too, start again with {_SWITCH}=0.",
            FallbackWarning,
        )
        return Plain()
    cuda.in_use[str(device)] = "kernels"
    return Kernels(module)
