"""Batches that know which rows of the data set they hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, TensorDataset

from stablefit._data.comm import ALONE, Comm
from stablefit.torch._ranks import in_step, joined

Keys = Sequence[str | Sequence[str]] | None


def check_keys(keys: Keys) -> None:
    if keys is not None and not (isinstance(keys, list | tuple) and 2 <= len(keys) <= 3):
        raise ValueError(
            f"keys must name the input, the target and perhaps the environment; got {keys!r}."
        )


class Batch(NamedTuple):
    rows: Tensor | None  # None for a stream
    inputs: Any
    second: Any
    environments: Any
    names: list[Any]  # the keys of a batch that came as a dict

    @property
    def targets(self) -> Tensor:
        if self.second is None and self.names:
            raise ValueError(
                f"The batches are dicts with the keys {self.names}. Name those of the "
                'input and the target, as in keys=("image", "label").'
            )
        if not isinstance(self.second, Tensor):
            raise ValueError("data must give (input, target) pairs, with numbers as the targets.")
        return self.second


@dataclass
class _Numbered(Dataset[Any]):
    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[int, Any]:
        return row, self.dataset[row]


@dataclass
class _CollateNumbered:
    collate: Callable[[Any], Any]

    def __call__(self, items: Sequence[tuple[int, Any]]) -> tuple[Tensor, Any]:
        return torch.tensor([row for row, _ in items]), self.collate([item for _, item in items])


class Batches:
    """A Dataset or a DataLoader. A loader's sampler, collation and workers are kept.

    Batches go to the device of the tensor `like`, and from float64 to its precision. Ranks
    split a Dataset among them. A loader without a DistributedSampler is one rank's own data.
    """

    def __init__(
        self, data: Any, batch_size: int, like: Tensor, keys: Keys, comm: Comm = ALONE
    ) -> None:
        dataset = data.dataset if isinstance(data, DataLoader) else data
        stream = isinstance(dataset, IterableDataset)
        indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, tuple | dict | str) or not (stream or indexed):
            raise ValueError(
                f"data must be a Dataset or a DataLoader; got {type(data).__name__}. "
                "Wrap tensors in a TensorDataset."
            )
        if not stream and len(dataset) == 0:  # type: ignore[arg-type]
            raise ValueError("data has no rows.")
        self._is_loader = isinstance(data, DataLoader)
        if not self._is_loader:
            sampler: Any = None
            if comm.size > 1 and not stream:
                sampler = DistributedSampler(data, comm.size, comm.rank)
            # Batch normalisation cannot train on a last batch of one row.
            length = 0 if stream else len(sampler or data)
            lone = length > batch_size and length % batch_size == 1
            data = DataLoader(data, batch_size, not (stream or sampler), sampler, drop_last=lone)
        self._loader, self._batch_size, self._like = data, data.batch_size or batch_size, like
        self.n_rows = None if stream or data.batch_sampler is None else len(data.dataset)
        self._comm, self._keys = comm, keys
        self._cached: TensorDataset | None = None
        samplers = data.sampler, getattr(data.batch_sampler, "sampler", None)
        shared = comm.size > 1 and any(isinstance(s, DistributedSampler) for s in samplers)
        sizes, counts = zip(*comm.gather((self.n_rows or 0, self.count)), strict=True)
        if len(set(counts)) > 1:
            raise ValueError(f"Every rank needs the same number of batches; they have {counts}.")
        size = sizes[comm.rank]
        # This rank's part of its data set, and where that data set starts among all ranks' rows.
        self.own, self._shared = slice(None), shared
        self.offset = 0 if shared else sum(sizes[: comm.rank])
        if shared:
            if size < comm.size:
                raise ValueError(f"data has {size} rows, which is fewer than the ranks.")
            self.own = slice(size * comm.rank // comm.size, size * (comm.rank + 1) // comm.size)

    @property
    def generators(self) -> list[torch.Generator]:
        """The loader's own sources of randomness, which a checkpoint must hold."""
        loader = self._loader
        owners = loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None)
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    @property
    def count(self) -> int | None:
        return None if self.n_rows is None else len(self._loader)

    def cache(self, inputs: Tensor, targets: Tensor) -> None:
        """From now on serve these, which are for this rank's own rows, and not the data set."""
        comm = self._comm if self._shared else ALONE
        self._cached = TensorDataset(joined(comm, inputs), joined(comm, targets))

    def uncached(self) -> "Batches":
        plain = copy(self)
        plain._cached = None
        return plain

    def draws(self) -> Tensor:
        """How often one epoch's sampler draws each of this rank's own rows."""
        loader, size = self._loader, self.n_rows or 0
        if self._shared:
            return torch.ones(size)[self.own]
        batches: Any = [loader.sampler] if loader.batch_size else loader.batch_sampler
        rows = torch.tensor([int(row) for batch in batches for row in batch], dtype=torch.long)
        return rows.bincount(minlength=size).float()

    def epoch(self, number: int, seed: int) -> Iterator[Batch]:
        """The batches to train on."""
        loader = self._loader
        if not self._is_loader and isinstance(loader.sampler, DistributedSampler):
            loader.sampler.seed = seed
        for sampler in (loader.sampler, loader.batch_sampler):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(number)
        batches = self._walk(batch_sampler=loader.batch_sampler, generator=loader.generator)
        return in_step(self._comm, batches) if self.n_rows is None else batches

    def in_order(self) -> Iterator[Batch]:
        """Each of this rank's own rows once."""
        rows = range(self.n_rows or 0)[self.own]
        return self._walk(batch_size=self._batch_size, sampler=rows, generator=torch.Generator())

    def as_given(self) -> Iterator[Batch]:
        """The rows that a loader's sampler chooses, or all the rows of a data set."""
        if self._is_loader:
            return (self._batch(None, items) for items in self._loader)
        return self.in_order()

    def _walk(self, **sampling: Any) -> Iterator[Batch]:
        loader = self._loader
        if self.n_rows is None:
            return (self._batch(None, items) for items in loader)
        kept = ["num_workers", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor"]
        loader = loader if self._cached is None else DataLoader(self._cached)
        numbered = DataLoader(
            _Numbered(loader.dataset),
            collate_fn=_CollateNumbered(loader.collate_fn),
            multiprocessing_context=loader.multiprocessing_context,
            **{name: getattr(loader, name) for name in kept},
            **sampling,
        )
        return (self._batch(rows, items) for rows, items in numbered)

    def _batch(self, rows: Tensor | None, items: Any) -> Batch:
        parts: list[Any] = list(items) if isinstance(items, list | tuple) else [items]
        if self._keys and isinstance(items, Mapping):
            first, *others = self._keys
            names = [first] if isinstance(first, str) else first
            if absent := [name for name in names if name not in items]:
                raise ValueError(f"keys names {absent}, but the batches have {list(items)}.")
            inputs = items[first] if isinstance(first, str) else {key: items[key] for key in first}
            parts = [inputs, *map(items.get, others)]
        inputs, targets, environments = [*parts, None, None][:3]
        found = list(items) if isinstance(items, Mapping) else []
        return Batch(rows, self._move(inputs), self._move(targets), environments, found)

    def _move(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._move(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._move(item) for item in value]
        if isinstance(value, Tensor) and value.dtype == torch.float64:  # NumPy's default
            value = value.to(torch.promote_types(self._like.dtype, torch.float32))
        return value.to(self._like.device) if hasattr(value, "to") else value
