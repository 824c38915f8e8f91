"""The primitives on our kernels: on the tensor's device and the current stream, with all memory
from torch's allocator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from stablefit._backend.cuda.plain import Plain, Source

# From here on the products are left to cuBLAS. An estimate: it has not been timed on a GPU.
_CUBLAS_SIZE = 257


class Kernels(Plain):
    def __init__(self, module: Any) -> None:
        self._module = module

    def moments(self, source: Source, weights: Tensor) -> Tensor:
        if source.size >= _CUBLAS_SIZE:
            return super().moments(source, weights)
        return self._moments(source, weights.contiguous(), None, 0, 0, None)

    def dual_pass(
        self, source: Source, sample_weight: Tensor, form: Tensor, low: float, high: float
    ) -> tuple[Tensor, Tensor]:
        if source.size >= _CUBLAS_SIZE:
            return super().dual_pass(source, sample_weight, form, low, high)
        weights = source.x.new_empty(len(source.x))
        return self._moments(
            source, sample_weight.contiguous(), form.contiguous(), low, high, weights
        ), weights

    def scores(self, source: Source, form: Tensor) -> Tensor:
        if source.size >= _CUBLAS_SIZE:
            return super().scores(source, form)
        form, out = form.contiguous(), source.x.new_empty(len(source.x))
        with self._call(source.x) as call:
            call.scores(self._map(source), *_addresses(form, out))
        return out

    def products(self, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
        if source.size >= _CUBLAS_SIZE:
            return super().products(source, weights, matrix)
        weights, matrix = weights.contiguous(), matrix.contiguous()
        out = source.x.new_empty(len(source.x), len(matrix))
        with self._call(source.x) as call:
            call.products(
                self._map(source), *_addresses(weights, matrix), len(matrix), out.data_ptr()
            )
        return out

    def rff(self, x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
        waves, out = (
            (frequencies.contiguous(), phases.contiguous()),
            x.new_empty(len(x), phases.numel()),
        )
        with self._call(x) as call:
            call.rff(*_addresses(*waves), phases.shape[1], out.data_ptr())
        return out

    def rff_grad(
        self, x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        waves, count = (frequencies.contiguous(), phases.contiguous()), phases.shape[1]
        upstream, in_x, in_waves = (
            upstream.contiguous(),
            x.new_empty(x.shape),
            x.new_empty(2, *phases.shape),
        )
        with self._call(x) as call:
            workspace = _doubles(x, call.rff_workspace(count))
            call.rff_grad(
                *_addresses(*waves), count, *_addresses(upstream, workspace, in_x, in_waves)
            )
        return in_x, in_waves[0].clone(), in_waves[1].clone()  # an op's outputs may not alias

    def descend(self, q: Tensor, limits: tuple[float, float, float], max_iter: int) -> Tensor:
        q, out = q.contiguous(), _doubles(q, len(q) + 1)
        with self._call(q) as call:
            workspace = _doubles(q, call.descend_workspace())
            call.descend(*limits, max_iter, *_addresses(workspace, out))
        return out

    def _moments(
        self,
        source: Source,
        sample_weight: Tensor,
        form: Tensor | None,
        low: float,
        high: float,
        clipped: Tensor | None,
    ) -> Tensor:
        features, out = self._map(source), _doubles(source.x, source.size, source.size)
        with self._call(source.x) as call:
            workspace = _doubles(out, call.moments_workspace(features))
            call.moments(
                features,
                *_addresses(sample_weight, form),
                low,
                high,
                *_addresses(clipped, workspace, out),
            )
        return out

    def _map(self, source: Source) -> Any:
        return self._module.Map(
            *_addresses(source.affine, source.knots, source.waves), source.count
        )

    @contextmanager
    def _call(self, x: Tensor) -> Iterator[Any]:
        """The guard gives the caller's device back. CPU tensors reach here under emulation."""
        stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
        is_double = x.dtype == torch.float64
        with torch.cuda.device_of(x):
            yield self._module.Call(
                x.get_device(), stream, is_double, x.data_ptr(), *x.shape, *x.stride()
            )


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _doubles(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float64)
