"""Learn which rows a user's DataLoader yields, without changing what it does.

A shallow copy of the loader keeps its class, data set, collation and workers. Only its batch
sampler is replaced: by one that notes the rows, or by a list of chosen rows.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy, deepcopy
from typing import cast

import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

_PROBE_ROWS = 16
_NEEDS_ROWS = (
    'sample_weight, cache_features and every weighting but "batch" and "none" need to know which '
    "row is which"
)


def _altered(loader: DataLoader[object], **attributes: object) -> DataLoader[object]:
    """A copy with other attributes, which a DataLoader does not allow to be set."""
    altered = copy(loader)
    vars(altered).update(attributes, _iterator=None, in_order=True)
    return altered


class _NotingSampler:
    """Yields a batch sampler's batches, and queues them. Workers fetch some batches ahead."""

    def __init__(self, batches: Iterable[Sequence[int]]) -> None:
        self._batches = batches
        self.queue: deque[Sequence[int]] = deque()

    def __iter__(self) -> Iterator[Sequence[int]]:
        for rows in self._batches:
            self.queue.append(list(rows))
            yield rows

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __getattr__(self, name: str) -> object:
        """A subclass of DataLoader may ask its batch sampler for more."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches, name)


class NumberedLoader:
    """Iterates as a loader does, and gives each batch's row numbers with it."""

    def __init__(
        self, loader: DataLoader[object], batches: Iterable[Sequence[int]], **attributes: object
    ) -> None:
        self._sampler = _NotingSampler(batches)
        self._loader = _altered(loader, batch_sampler=self._sampler, **attributes)

    def __iter__(self) -> Iterator[tuple[Tensor, object]]:
        queue = self._sampler.queue
        queue.clear()
        for collated in self._loader:
            if not queue:
                raise self._unknown_rows()
            rows = torch.tensor([int(row) for row in queue.popleft()])
            if (sizes := {len(values) for values in _tensors(collated)}) and len(rows) not in sizes:
                raise self._unknown_rows()
            yield rows, collated
        if queue:
            raise self._unknown_rows()

    def _unknown_rows(self) -> ValueError:
        return ValueError(
            f"This {type(self._loader).__name__} or its collate_fn adds or leaves out rows, or "
            f"does not follow its batch_sampler. But {_NEEDS_ROWS}."
        )


def check_keeps_order(loader: DataLoader[object], rows: Tensor) -> None:
    """Load some of these rows, and then the same in reverse. The result should be reversed too."""
    if type(loader) is DataLoader and loader.collate_fn is default_collate:
        return
    items: list[object] = []

    def collate(fetched: Sequence[object]) -> object:
        items[:] = items[::-1] or fetched  # the same items, whatever the augmentation
        return loader.collate_fn(deepcopy(items))

    chosen = rows[:: max(len(rows) // _PROBE_ROWS, 1)][:_PROBE_ROWS].tolist()
    options = {"num_workers": 0, "timeout": 0, "generator": torch.Generator()}
    probe = NumberedLoader(loader, [chosen, chosen], collate_fn=collate, **options)
    first, second = (_row_sums(collated, len(chosen)) for _, collated in probe)
    for forward, backward in zip(first, second, strict=False):
        same_rows = torch.allclose(forward.sort().values, backward.sort().values)
        if same_rows and not torch.allclose(forward, backward.flip(0)):
            raise ValueError(
                f"This {type(loader).__name__} or its collate_fn changes the order of the rows in "
                f"a batch. But {_NEEDS_ROWS}. Sort them in a batch_sampler instead."
            )


def _tensors(collated: object) -> Iterator[Tensor]:
    if isinstance(collated, Tensor) and collated.ndim and collated.layout is torch.strided:
        if not collated.is_nested:
            yield collated
    elif isinstance(collated, Mapping | list | tuple):
        for item in collated.values() if isinstance(collated, Mapping) else collated:
            yield from _tensors(item)


def _row_sums(collated: object, n_rows: int) -> list[Tensor]:
    """A number for each row, from each tensor that has the rows on its first axis."""
    tensors = (values.cpu().double() for values in _tensors(collated) if len(values) == n_rows)
    return [values.reshape(n_rows, -1).nan_to_num().sum(dim=1) for values in tensors]


def samplers_of(loader: DataLoader[object]) -> list[object]:
    """Its sampler, its batch sampler, and the sampler inside that."""
    return [loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)]


def draws_per_row(loader: DataLoader[object], n_rows: int) -> Tensor:
    """How often an epoch draws each row: on average for torch's random samplers, or else once."""
    sampler = samplers_of(loader)[-1] if type(loader.batch_sampler) is BatchSampler else None
    drawn: Iterable[int]
    if type(sampler) is WeightedRandomSampler:
        draws = torch.zeros(n_rows)
        draws[: len(sampler.weights)] = sampler.weights / sampler.weights.mean()
        return draws
    if type(sampler) is RandomSampler:
        drawn = range(len(sampler.data_source))
    elif type(sampler) is DistributedSampler:
        drawn = range(len(cast(Sized, sampler.dataset)))
    elif type(sampler) is SubsetRandomSampler:
        drawn = sampler.indices
    elif isinstance(sampler, Iterable):
        drawn = sampler
    else:
        drawn = (row for rows in loader.batch_sampler or () for row in rows)
    rows = torch.tensor([int(row) for row in drawn], dtype=torch.long)
    return rows.bincount(minlength=n_rows).float()
