"""The primitives in torch ops: the reference, the fallback, and the way to cuBLAS.

With z a row's features, u = (1, z). Forms and moments are symmetric matrices of u's size.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

BLOCK_VALUES = 1 << 24


@torch.compiler.assume_constant_result
def _rounds_products(is_cuda: bool) -> bool:
    """Whether the caller has let float32 products run in TF32 or bfloat16."""
    backend = torch.backends.cuda if is_cuda else torch.backends.mkldnn
    setting = getattr(getattr(backend, "matmul", None), "fp32_precision", None)  # from torch 2.9
    return (setting or torch.get_float32_matmul_precision()) not in ("none", "ieee", "highest")


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b to a's full precision, and its gradients too, with no change to a global setting."""
    if a.dtype == torch.float32 and (a.is_cuda or a.is_cpu) and _rounds_products(a.is_cuda):
        return (a.double() @ b.double()).float()
    return a @ b


def fourier(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    return math.sqrt(2) * torch.addcmul(phases, x[:, :, None], frequencies).cos().flatten(1)


@dataclass(frozen=True)
class Source:
    """z = x − shift, or x's Fourier features − shift. All on one device and in one precision."""

    x: Tensor
    shift: Tensor
    spectrum: tuple[Tensor, ...] = ()  # the frequencies and the phases, each of shape (p, k)

    def blocks(self) -> Iterator[tuple[slice, "Source"]]:
        """Few enough rows at a time that temporaries stay small."""
        step = max(1, BLOCK_VALUES // len(self.shift))
        for start in range(0, len(self.x), step):
            yield slice(start, start + step), replace(self, x=self.x[start : start + step])


class Plain:
    def moments(self, source: Source, weights: Tensor) -> Tensor:
        """Σ w uuᵀ, in float64."""
        total = source.x.new_zeros([1 + len(source.shift)] * 2, dtype=torch.float64)
        for rows, z in self._blocks(source):
            weighted = z * weights[rows, None]
            total[1:, 1:] += product(weighted.T, z)
            total[1:, 0] += weighted.sum(dim=0)
        total[0, 0], total[0, 1:] = weights.sum(dtype=torch.float64), total[1:, 0]
        return total

    def scores(self, source: Source, form: Tensor) -> Tensor:
        """uᵀ form u."""
        square, linear = form[1:, 1:].contiguous(), 2 * form[0, 1:]
        blocks = [product(z, square).add_(linear).mul_(z).sum(1) for _, z in self._blocks(source)]
        return torch.cat(blocks) + form[0, 0]

    def products(self, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
        """w · matrix u, for a matrix with a row for each feature."""
        square, out = matrix[:, 1:].T.contiguous(), weights.new_empty(len(weights), len(matrix))
        for rows, z in self._blocks(source):
            torch.mul(product(z, square).add_(matrix[:, 0]), weights[rows, None], out=out[rows])
        return out

    def rff(self, x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
        return fourier(x, frequencies, phases).contiguous()

    def rff_grad(
        self, x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        angles = torch.addcmul(phases, x[:, :, None], frequencies)
        slope = -math.sqrt(2) * angles.sin() * upstream.reshape(angles.shape)
        in_x, in_frequencies = (slope * frequencies).sum(dim=2), (slope * x[:, :, None]).sum(dim=0)
        return in_x.contiguous(), in_frequencies.contiguous(), slope.sum(dim=0).contiguous()

    def features(self, source: Source) -> Tensor:
        """The features, before the shift is subtracted."""
        return self.rff(source.x, *source.spectrum) if source.spectrum else source.x

    def _blocks(self, source: Source) -> Iterator[tuple[slice, Tensor]]:
        return ((rows, self.features(block) - source.shift) for rows, block in source.blocks())
