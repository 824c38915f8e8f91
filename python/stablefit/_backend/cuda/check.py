"""The self-check: before a device uses our kernels, each is compared with torch on the CPU."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from stablefit._backend.cuda import step
from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.plain import Plain, Source

Draw = Callable[..., Tensor]
Results = Iterator[tuple[str, Tensor]]

# Row lengths in units of 16 bytes. Each reaches a different tiling of the moments kernel. With it
# comes a number of rows that gives each block over 128 stages on one multiprocessor: the float32
# sums go to float64 after that many.
_TILINGS = {3: 25_100, 7: 25_100, 13: 10_500, 21: 8_400, 29: 5_300, 37: 1_600}
_ROWS = 389  # a few stages for each block on one multiprocessor, and many blocks on a real GPU


def self_check(kernels: Kernels, device: torch.device) -> None:
    """Raise a RuntimeError unless every kernel agrees with torch on the CPU.

    A large GPU gives each block one stage of a small input, so its prefetches and barriers would
    never be compared. The passes are therefore also launched as for one multiprocessor.
    """
    cpu, narrowed = torch.device("cpu"), kernels.with_processors(1)
    for dtype, tolerance in [(torch.float32, 2e-4), (torch.float64, 1e-8)]:
        for results, ops in [(_passes, narrowed), (_long_runs, narrowed), (_whole_calls, kernels)]:
            expected = dict(results(Plain(), _drawing(cpu, dtype)))
            for name, actual in results(ops, _drawing(device, dtype)):
                error = (actual.cpu() - expected[name]).abs().max() / expected[name].abs().max()
                if not error <= tolerance:
                    raise RuntimeError(
                        f"the self-check of {name} failed in {dtype}: it is off by {error:.1e} of "
                        f"the largest value, and {tolerance:.0e} is allowed"
                    )


def _drawing(device: torch.device, dtype: torch.dtype) -> Draw:
    """A function from a shape to uniform values, which are the same on every device."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.rand(shape, generator=generator, dtype=dtype, device="cpu").to(
        device
    )


def _sources(draw: Draw, length: int, n_rows: int) -> Iterator[tuple[str, Source]]:
    """Rows that are read 16 bytes at a time, and rows that are not."""
    width = length * 16 // draw(1).itemsize
    yield f"{width} columns", Source(draw(n_rows, width), draw(width))
    yield f"{width - 1} columns", Source(draw(width - 1, n_rows).T, draw(width - 1))


def _passes(ops: Plain, draw: Draw) -> Results:
    sources = {"Fourier features": Source(draw(_ROWS, 5), draw(10), (draw(5, 2), draw(5, 2)))}
    for length in _TILINGS:
        sources.update(_sources(draw, length, 1100 if length == 3 else _ROWS))
    for kind, source in sources.items():
        w, half = draw(len(source.x)), draw(*[1 + len(source.shift)] * 2)
        form = half + half.T
        yield f"the moments of {kind}", ops.moments(source, w)
        yield f"the scores of {kind}", ops.scores(source, form)
        yield f"the products of {kind}", ops.products(source, w, form[1:])


def _long_runs(ops: Plain, draw: Draw) -> Results:
    for length, n_rows in _TILINGS.items():
        for kind, source in _sources(draw, length, n_rows):
            w = draw(n_rows)
            w[-n_rows // 50 :] *= 20  # so that the rows of the second run cannot hide
            yield f"the moments of {n_rows:,} rows of {kind}", ops.moments(source, w)


def _whole_calls(ops: Plain, draw: Draw) -> Results:
    for width in (8, 20):
        x, w = draw(_ROWS, width) + draw(_ROWS, 1), draw(_ROWS)
        yield (
            f"the moments of {width} columns in many blocks",
            ops.moments(Source(x, draw(width)), w),
        )
        if isinstance(ops, Kernels):
            found = ops.loss(x, w, None, (), (True, True), checked=True)
            results = list(found or [x.new_full((), torch.nan)] * 3)
        else:
            results = _plain_loss(x, w)
        for name, result in zip(["value", "gradient in x", "gradient in w"], results, strict=True):
            yield f"the loss's {name} at {width} columns", result

    device, spectrum = draw(1).device, (draw(5, 2), draw(5, 2))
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


def _plain_loss(x: Tensor, w: Tensor) -> list[Tensor]:
    """The loss and its gradients in x and w, in float64."""
    shares = w.double() / w.sum()
    centred = x.double() - shares @ x.double()
    pairs = ((centred.T * shares) @ centred).fill_diagonal_(0)
    loss, pulls = pairs.square().sum(), centred @ pairs
    return [loss, 4 * shares[:, None] * pulls, 2 * ((pulls * centred).sum(1) - loss) / w.sum()]


def _joined(*tensors: Tensor) -> Tensor:
    return torch.cat([tensor.flatten().double() for tensor in tensors])
