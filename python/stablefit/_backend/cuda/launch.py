"""The primitives on our kernels: on the tensor's device and the current stream, with all memory
from torch's allocator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor

from stablefit._backend.cuda import dispatch
from stablefit._backend.cuda.plain import Plain, Source
from stablefit._backend.cuda.step import Later, Limits, Memory, Status
from stablefit._utils.types import Array

# One block solves a batch, and each of its steps reads a (batch, batch) matrix.
_MOST_BATCH, _MOST_ROWS = 1024, 4096
_MOST_SHIFTS = 3


class Kernels(Plain):
    def __init__(
        self,
        module: ModuleType,
        most_features: dispatch.WidthLimits = dispatch.MOST_FEATURES,
        processors: int | None = None,
    ) -> None:
        """`processors` makes the launches as for a GPU with that many multiprocessors."""
        self._module, self._most_features, self._processors = module, most_features, processors

    def with_processors(self, count: int) -> Self:
        other = copy(self)
        other._processors = count
        return other

    def takes_loss(self, x: Tensor, spectrum: tuple[Tensor, ...], want_x: bool) -> bool:
        """Whether `loss` can do this. The gradient through Fourier features goes block by block."""
        width = spectrum[0].numel() if spectrum else x.shape[1]
        most = self._most_features[dispatch.kind_of(Source(x, x, spectrum))]
        return width <= most and not (spectrum and want_x)

    def loss(
        self,
        x: Tensor,
        w: Tensor | None,
        groups: Tensor | None,
        spectrum: tuple[Tensor, ...],
        wanted: tuple[bool, bool],
        *,
        checked: bool,
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """The loss, and its gradients in x and w, which are empty unless `wanted`.

        Without `checked` nothing waits, and bad input gives NaN. With it the host waits once, or
        again if the first shift was poor, and bad input gives None.
        """
        w = None if w is None else w.contiguous()
        if groups is not None and groups.dtype != torch.int64:  # each label's first place
            groups = (groups[:, None] == groups).byte().argmax(dim=1)
        groups = None if groups is None else groups.contiguous()
        loss = x.new_empty(())
        in_x, in_w = x.new_empty(x.shape if wanted[0] else 0), x.new_empty(len(x) * wanted[1])
        outputs = _addresses(loss, in_x if wanted[0] else None, in_w if wanted[1] else None)
        with self._call(x, spectrum) as call:
            workspace = _doubles(x, call.loss_workspace())
            status = _doubles(x, call.loss_status()) if checked else None
            for attempt in range(_MOST_SHIFTS):
                call.loss(
                    *_addresses(w, groups, workspace), outputs, *_addresses(status), attempt > 0
                )
                is_far, *flags = (0,) if status is None else status.tolist()
                if not is_far:
                    return None if any(flags) else (loss, in_x, in_w)
        return None

    def moments(self, source: Source, weights: Tensor) -> Tensor:
        if not self._takes(source):
            return super().moments(source, weights)
        weights, out = weights.contiguous(), _doubles(weights, *[1 + len(source.shift)] * 2)
        with self._call(source.x, source.spectrum, source.shift) as call:
            workspace = _doubles(out, call.moments_workspace())
            call.moments(*_addresses(weights, workspace, out))
        return out

    def scores(self, source: Source, form: Tensor) -> Tensor:
        if not self._takes(source):
            return super().scores(source, form)
        form, out = form.contiguous(), source.x.new_empty(len(source.x))
        with self._call(source.x, source.spectrum, source.shift) as call:
            workspace = _doubles(out, call.forms_workspace())
            call.scores(*_addresses(form, workspace, out))
        return out

    def products(self, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
        if not self._takes(source):
            return super().products(source, weights, matrix)
        weights, matrix = weights.contiguous(), matrix.contiguous()
        out = source.x.new_empty(len(source.x), len(matrix))
        with self._call(source.x, source.spectrum, source.shift) as call:
            workspace = _doubles(out, call.forms_workspace())
            call.products(*_addresses(weights, matrix, workspace, out))
        return out

    def rff(self, x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
        out = x.new_empty(len(x), phases.numel())
        with self._call(x, (frequencies, phases)) as call:
            call.rff(out.data_ptr())
        return out

    def rff_grad(
        self, x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        upstream = upstream.contiguous()
        in_x, in_spectrum = x.new_empty(x.shape), x.new_empty(2, *phases.shape)
        with self._call(x, (frequencies, phases)) as call:
            workspace = _doubles(x, call.rff_workspace())
            call.rff_grad(*_addresses(upstream, workspace, in_x, in_spectrum))
        return in_x, in_spectrum[0].clone(), in_spectrum[1].clone()  # an op's outputs may not alias

    @staticmethod
    def weighs(batch: Tensor, memory: Memory) -> bool:
        """Whether `weigh` can take a batch and a memory of these sizes."""
        return len(batch) <= _MOST_BATCH and len(batch) + len(memory.weights) <= _MOST_ROWS

    def weigh(
        self,
        batch: Tensor,
        memory: Memory,
        spectrum: Array,
        limits: Limits,
        max_iter: int,
        remember: bool,
    ) -> tuple[Tensor, Later]:
        """As `step.on_cpu` and `Memory.remember`, with no wait for the device."""
        drawn = torch.from_numpy(spectrum.astype(f"f{batch.itemsize}"))
        on_device = memory.like(batch)
        if batch.is_cuda:
            drawn = drawn.pin_memory().to(batch.device, non_blocking=True)
        weights, status = batch.new_empty(len(batch)), _doubles(batch, len(Status._fields))
        size = len(on_device.weights)
        with self._call(batch, drawn.unbind()) as call:
            workspace = _doubles(batch, call.weigh_workspace(size))
            where = (*_addresses(*on_device.tensors), size, on_device.is_queue, on_device.momentum)
            options = remember, memory.largest, limits, max_iter
            call.weigh(where, *options, *_addresses(workspace, weights, status))
        for own, used in zip(memory.tensors, on_device.tensors, strict=True):
            if remember and own is not used:
                own.copy_(used)
        return weights, Later(status)

    def _takes(self, source: Source) -> bool:
        return len(source.shift) <= self._most_features[dispatch.kind_of(source)]

    @contextmanager
    def _call(
        self, x: Tensor, spectrum: Sequence[Tensor], shift: Tensor | None = None
    ) -> Iterator[Any]:
        """The compiled module's `Call` on these rows, with x's device current meanwhile.

        CPU tensors reach here under emulation.
        """
        stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
        processors = self._processors or _multiprocessors(x.device)
        # Named, so that contiguous copies stay alive for as long as the call has their addresses.
        held = [t if t is None else t.contiguous() for t in (shift, *(spectrum or (None, None)))]
        queue = x.get_device(), stream, processors
        rows = x.dtype == torch.float64, x.data_ptr(), *x.shape, *x.stride()
        with torch.cuda.device_of(x):
            yield self._module.Call(
                *queue, *rows, *_addresses(*held), spectrum[0].shape[1] if spectrum else 1
            )


@cache
def _multiprocessors(device: torch.device) -> int:
    is_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if is_gpu else 1


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _doubles(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float64)
