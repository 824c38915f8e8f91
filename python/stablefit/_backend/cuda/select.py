"""Which primitives a device gets: our kernels, once they have passed a check there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import Tensor

from stablefit._backend import _native, cuda
from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.plain import Plain, Source
from stablefit._utils.messages import warn

_chosen: dict[torch.device, Plain] = {}
_lock = threading.Lock()


def handles(x: Tensor) -> bool:
    return x.is_cuda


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
    try:
        kernels = Kernels(import_module(cuda.MODULE))
        self_check(kernels, device)
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernels, so the next call checks again
    except (ImportError, RuntimeError) as error:
        missing = isinstance(error, ModuleNotFoundError)
        reason = "they were not built, which needs nvcc" if missing else str(error)
        cuda.in_use[str(device)] = f"torch: {reason}"
        warn(
            f"stablefit's CUDA kernels are not used on {device}: {reason}. "
            "The same maths runs in plain torch ops, more slowly.",
            RuntimeWarning,
        )
        return Plain()
    cuda.in_use[str(device)] = "kernels"
    return kernels


def self_check(kernels: Plain, device: torch.device) -> None:
    """Raise a RuntimeError unless every kernel agrees with torch on the CPU, which has no TF32."""
    for dtype, tolerance in [(torch.float32, 1e-3), (torch.float64, 1e-8)]:
        expected = _results(Plain(), torch.device("cpu"), dtype)
        for name, actual in _results(kernels, device, dtype).items():
            if not (actual - expected[name]).abs().max() <= tolerance * expected[name].abs().max():
                raise RuntimeError(f"the self-check of {name} failed in {dtype}")


def _results(ops: Plain, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=dtype, device="cpu").to(device)

    x, w, results = draw(261, 5), draw(261), {}
    knots = draw(5, 2, _native.KNOTS).sort().values
    sources = {
        "narrow": Source(x, knots=knots),
        "broad": Source(x, draw(5, 3), waves=draw(5, 7, 4)),
    }
    for kind, source in sources.items():
        half = draw(source.size, source.size) / source.size**2
        form = half + half.T
        results[f"{kind} moments"] = ops.moments(source, w)
        results[f"{kind} dual pass"] = ops.dual_pass(source, w, form, 0.3, 0.5)[0]
        results[f"{kind} scores"] = ops.scores(source, form)
        results[f"{kind} products"] = ops.products(source, w, form[1:])
    waves = draw(5, 2), draw(5, 2)
    results["rff"] = ops.rff(x[:37], *waves)
    results["rff_grad"] = torch.cat(
        [g.flatten() for g in ops.rff_grad(x[:37], *waves, draw(37, 10))]
    )
    factors = draw(35, 4).cpu().double()
    results["descent"] = ops.descend((factors @ factors.T).to(x), (0.8, 0.1, 3), 1)[:-2]
    return {name: result.cpu() for name, result in results.items()}
