"""The primitives on our kernels: on the tensor's device and the current stream, with all memory
from torch's allocator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from stablefit._backend.cuda import table
from stablefit._backend.cuda.plain import Plain, Source
from stablefit._backend.cuda.step import Later, Limits, Memory, Status
from stablefit._utils.types import Array

# One block solves a batch, and each of its steps reads a (batch, batch) matrix.
_MOST_BATCH, _MOST_ROWS = 1024, 4096


class Kernels(Plain):
    def __init__(self, module: Any, most_features: table.Table = table.MOST_FEATURES) -> None:
        self._module, self._most_features = module, most_features

    def moments(self, source: Source, weights: Tensor) -> Tensor:
        if not self._takes(source):
            return super().moments(source, weights)
        weights, out = weights.contiguous(), _doubles(weights, *[1 + len(source.shift)] * 2)
        with self._call(source.x, source.waves, source.shift) as call:
            workspace = _doubles(out, call.moments_workspace())
            call.moments(*_addresses(weights, workspace, out))
        return out

    def scores(self, source: Source, form: Tensor) -> Tensor:
        if not self._takes(source):
            return super().scores(source, form)
        form, out = form.contiguous(), source.x.new_empty(len(source.x))
        with self._call(source.x, source.waves, source.shift) as call:
            workspace = _doubles(out, call.forms_workspace())
            call.scores(*_addresses(form, workspace, out))
        return out

    def products(self, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
        if not self._takes(source):
            return super().products(source, weights, matrix)
        weights, matrix = weights.contiguous(), matrix.contiguous()
        out = source.x.new_empty(len(source.x), len(matrix))
        with self._call(source.x, source.waves, source.shift) as call:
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
        in_x, in_waves = x.new_empty(x.shape), x.new_empty(2, *phases.shape)
        with self._call(x, (frequencies, phases)) as call:
            workspace = _doubles(x, call.rff_workspace())
            call.rff_grad(*_addresses(upstream, workspace, in_x, in_waves))
        return in_x, in_waves[0].clone(), in_waves[1].clone()  # an op's outputs may not alias

    @staticmethod
    def weighs(batch: Tensor, memory: Memory) -> bool:
        return len(batch) <= _MOST_BATCH and len(batch) + len(memory.weights) <= _MOST_ROWS

    def weigh(
        self,
        batch: Tensor,
        memory: Memory,
        waves: Array,
        limits: Limits,
        max_iter: int,
        remember: bool,
    ) -> tuple[Tensor, Later]:
        """As `step.on_cpu` and `Memory.remember`, with no wait for the card."""
        drawn, near = torch.from_numpy(waves.astype(f"f{batch.itemsize}")), memory.like(batch)
        if batch.is_cuda:
            drawn = drawn.pin_memory().to(batch.device, non_blocking=True)
        weights, status = batch.new_empty(len(batch)), _doubles(batch, len(Status._fields))
        size = len(near.weights)
        with self._call(batch, drawn.unbind()) as call:
            workspace = _doubles(batch, call.weigh_workspace(size))
            where = (*_addresses(*near.tensors), size, near.is_queue, near.momentum)
            options = remember, memory.largest, limits, max_iter
            call.weigh(where, *options, *_addresses(workspace, weights, status))
        for own, used in zip(memory.tensors, near.tensors, strict=True):
            if remember and own is not used:
                own.copy_(used)
        return weights, Later(status)

    def _takes(self, source: Source) -> bool:
        return len(source.shift) <= self._most_features[table.kind_of(source)]

    @contextmanager
    def _call(
        self, x: Tensor, waves: Sequence[Tensor], shift: Tensor | None = None
    ) -> Iterator[Any]:
        """The guard gives the caller's device back. CPU tensors reach here under emulation."""
        stream, processors = 0, 1
        if x.is_cuda:
            stream = torch.cuda.current_stream(x.device).cuda_stream
            processors = torch.cuda.get_device_properties(x.device).multi_processor_count
        held = [t if t is None else t.contiguous() for t in (shift, *(waves or (None, None)))]
        queue = x.get_device(), stream, processors
        rows = x.dtype == torch.float64, x.data_ptr(), *x.shape, *x.stride()
        with torch.cuda.device_of(x):
            yield self._module.Call(
                *queue, *rows, *_addresses(*held), waves[0].shape[1] if waves else 1
            )


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _doubles(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float64)
