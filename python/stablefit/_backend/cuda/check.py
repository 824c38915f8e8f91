"""The self-check: before a device uses our kernels, each is compared with torch on the CPU."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stablefit._backend.cuda import step
from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.plain import Plain, Source

# Row lengths in units of 16 bytes. Each reaches a different tiling of the kernels.
_ROW_LENGTHS = [3, 7, 13, 21, 29, 37]


def self_check(kernels: Kernels, device: torch.device) -> None:
    """Raise a RuntimeError unless every kernel agrees with torch on the CPU."""
    for dtype, tolerance in [(torch.float32, 1e-3), (torch.float64, 1e-8)]:
        expected = dict(_results(Plain(), torch.device("cpu"), dtype))
        for name, actual in _results(kernels, device, dtype):
            error = (actual.cpu() - expected[name]).abs().max()
            if not error <= tolerance * expected[name].abs().max():
                raise RuntimeError(f"the self-check of {name} failed in {dtype}")


def _results(ops: Plain, device: torch.device, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=dtype, device="cpu").to(device)

    w, spectrum = draw(131), (draw(5, 2), draw(5, 2))
    sources = {"Fourier features": Source(draw(131, 5), draw(10), spectrum)}
    for width in (length * 16 // dtype.itemsize for length in _ROW_LENGTHS):
        sources[f"{width} columns"] = Source(draw(131, width), draw(width))
        sources[f"{width - 1} columns"] = Source(draw(width - 1, 131).T, draw(width - 1))
    for kind, source in sources.items():
        half = draw(*[1 + len(source.shift)] * 2)
        form = half + half.T
        yield f"the moments of {kind}", ops.moments(source, w)
        yield f"the scores of {kind}", ops.scores(source, form)
        yield f"the products of {kind}", ops.products(source, w, form[1:])
    x = draw(37, 5)
    yield "rff", ops.rff(x, *spectrum)
    yield "rff_grad", _joined(*ops.rff_grad(x, *spectrum, draw(37, 10)))

    filled = torch.arange(9, device=device) < 6
    slots = draw(9, 5), filled * draw(9), filled * (0.5 + draw(9))
    memory = step.Memory(*slots, torch.tensor(3, device=device), False, 0.9)
    arguments = x, memory, torch.stack(spectrum).double().numpy(force=True), (0.8, 0.1, 3), 1
    if isinstance(ops, Kernels):
        weights, later = ops.weigh(*arguments, remember=True)
        status = later.wait()
    else:
        weights, status = step.on_cpu(*arguments)
        memory.remember(x, weights)
    yield "a weigher's step", _joined(weights, *memory.tensors)
    yield "a weigher's status", torch.tensor(status[:4], dtype=torch.float64, device="cpu")


def _joined(*tensors: Tensor) -> Tensor:
    return torch.cat([tensor.flatten().double() for tensor in tensors])
