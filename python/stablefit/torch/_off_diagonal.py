"""The cross-product of centred rows d with themselves, without the diagonal or the groups' blocks.

With G for the covariance less those entries, the value is ‖G‖², the pull Gdᵢ and the form dᵢᵀGdᵢ.
See `_cross_product`. The difficulty of the form by rows is that it gives the whole of ‖C‖², and to
subtract what is left out can cancel.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from stablefit.torch._arguments import Labels
from stablefit.torch._arithmetic import Arithmetic, Shares, weigh_rows, weighted_sum


class OffDiagonal(Protocol):
    value: Tensor
    subtracted: Tensor | float  # if this is many times the value, digits have been lost

    def pull(self, factor: float) -> Tensor: ...

    def forms(self) -> Tensor: ...


def off_diagonal(
    ops: Arithmetic, d: Tensor, variances: Tensor, shares: Shares, labels: Labels = None
) -> OffDiagonal:
    n, p = d.shape
    if not is_wide(n, p, labels is not None):
        return _ByColumns(ops, d, shares, labels)
    if labels is None:
        return _ByRows(ops, d, variances, shares)
    if not isinstance(labels, Tensor):
        return _GroupsByRows(ops, d, shares, labels)
    if labels.is_cpu and not torch.compiler.is_compiling():
        return _GroupsByRows(ops, d, shares, labels.tolist())
    return _ByColumns(ops, d, shares, labels)  # the host would have to wait to read the labels


def is_wide(n: int, p: int, has_groups: bool) -> bool:
    """Whether the form by rows costs less. Groups double its cost."""
    return p >= 64 and p > (2 if has_groups else 1.1) * n


def _on_device(numbers: Sequence[object] | Tensor, like: Tensor) -> Tensor:
    return torch.as_tensor(numbers).to(like.device, non_blocking=True)


class _ByColumns:
    subtracted: Tensor | float = 0.0

    def __init__(self, ops: Arithmetic, d: Tensor, shares: Shares, labels: Labels = None) -> None:
        self._ops, self._d = ops, d
        self._cov = ops.gram(d.T, shares)
        # Pairs are left out by a product with 0, so that NaN in any column reaches the value.
        if labels is None:
            self._cov.diagonal().mul_(0)
        else:
            numbers = _on_device(labels, d)
            self._cov = self._cov * (numbers != numbers[:, None])
        self.value = ops.column_dots(self._cov, self._cov).sum()

    def pull(self, factor: float) -> Tensor:
        return self._ops.multiply(self._d, self._cov, factor)

    def forms(self) -> Tensor:
        return (self.pull(1.0) * self._d).sum(dim=1, dtype=self.value.dtype)


class _ByRows:
    """The few columns of the largest variance are set aside, and only the others' variances are
    subtracted. The pairs among the few are taken by columns, and those between the few and the
    others need no subtraction. So one large column costs no digits, and no value is looked at."""

    def __init__(self, ops: Arithmetic, d: Tensor, variances: Tensor, shares: Shares) -> None:
        self._ops, self._shares = ops, shares
        self._chosen = variances.topk(max(16, len(d) // 16)).indices
        is_light = torch.ones_like(variances).scatter(0, self._chosen, 0.0)
        self._heavy, self._light = d.index_select(1, self._chosen), d * is_light.to(d.dtype)
        self._variances = variances * is_light
        self._among_heavy = _ByColumns(ops, self._heavy, shares)
        self._heavy_gram, self._light_gram = ops.gram(self._heavy), ops.gram(self._light)

        partner = self._light_gram.add(self._heavy_gram, alpha=2)
        self._wholes = ops.column_dots(weigh_rows(self._light_gram, shares), partner)
        self.subtracted: Tensor | float = self._variances.square().sum()
        rest = weighted_sum(self._wholes, shares) - self.subtracted
        self.value = self._among_heavy.value + rest.clamp(min=0)

    def pull(self, factor: float) -> Tensor:
        ops, inner = self._ops, factor * self._shares
        diagonal = self._light, -factor * self._variances
        out = ops.multiply(self._light_gram + self._heavy_gram, self._light, inner, [diagonal])
        on_heavy = ops.multiply(self._light_gram, self._heavy, inner)
        on_heavy = on_heavy + self._among_heavy.pull(factor)
        return out.index_copy_(1, self._chosen, on_heavy.to(out.dtype))

    def forms(self) -> Tensor:
        diagonal = (self._light.square() * self._variances).sum(dim=1)
        return self._wholes - diagonal + self._among_heavy.forms()


class _GroupsByRows:
    """Whole groups are packed into blocks of about n columns. Pairs within a block are taken by
    columns, and pairs between blocks by rows, so nothing is subtracted."""

    subtracted: Tensor | float = 0.0

    def __init__(self, ops: Arithmetic, d: Tensor, shares: Shares, labels: list[int]) -> None:
        self._ops, self._shares = ops, shares
        (n, p), width = d.shape, max(len(d), 64)
        blocks, groups, spans = _pack(labels, width)
        # Blocks are padded with a column of zeros.
        columns = [j for block in blocks for j in [*block, *[p] * (width - len(block))]]
        self._places = _on_device(sorted(range(len(columns)), key=columns.__getitem__)[:p], d)
        index = _on_device(columns, d)
        self._blocks = pad(d, (0, 1))[:, index].view(n, -1, width).transpose(0, 1)
        numbers = _on_device([*groups, -1], d)[index].view(-1, width)
        own = ops.gram(self._blocks.mT, shares)
        self._own = own * (numbers[:, :, None] != numbers[:, None, :])

        # The other blocks are those before and those after. The total less one's own would cancel.
        grams, (first, last) = ops.gram(self._blocks), _on_device(spans, d).T
        before = pad(grams.cumsum(dim=0), (0, 0, 0, 0, 1, 0))
        after = pad(grams.flip(0).cumsum(dim=0).flip(0), (0, 0, 0, 0, 0, 1))
        self._others = before[first] + after[last + 1]
        self._between = weighted_sum((grams * self._others).sum(dim=0), shares)
        self.value = self._own.square().sum() + weighted_sum(self._between, shares)

    def pull(self, factor: float) -> Tensor:
        pulls = self._ops.multiply(self._others, self._blocks, factor * self._shares)
        pulls = pulls + self._ops.multiply(self._blocks, self._own, factor)
        return pulls.transpose(0, 1).flatten(1)[:, self._places]

    def forms(self) -> Tensor:
        within = self._ops.multiply(self._blocks, self._own) * self._blocks
        return self._between + within.sum(dim=(0, 2), dtype=self.value.dtype)


def _pack(
    labels: list[int], width: int
) -> tuple[list[list[int]], list[int], list[tuple[int, int]]]:
    """Blocks of up to `width` columns, and a number for each column's group. A larger group takes
    several blocks, so the last list has the first and the last block that each shares a group with.
    """
    members: dict[int, list[int]] = defaultdict(list)
    for j, label in enumerate(labels):
        members[label].append(j)
    blocks: list[list[int]] = []
    spans: list[tuple[int, int]] = []
    room = 0
    for columns in members.values():
        if len(columns) <= room:
            blocks[-1] += columns
            room -= len(columns)
            continue
        pieces = [columns[start : start + width] for start in range(0, len(columns), width)]
        spans += [(len(blocks), len(blocks) + len(pieces) - 1)] * len(pieces)
        blocks += pieces
        room = max(width - len(columns), 0)
    return blocks, [members[label][0] for label in labels], spans
