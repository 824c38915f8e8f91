"""Batches that know which rows of the data set they hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, TensorDataset

from stablefit.torch._ranks import ONE_PROCESS, Ranks


@runtime_checkable
class Indexable(Protocol):
    """A map-style data set. Like a DataLoader, the trainer needs no base class: a list will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> object: ...


Data: TypeAlias = Dataset[object] | Indexable | DataLoader[object]
Keys: TypeAlias = Sequence[str | Sequence[str]] | None


def check_keys(keys: Keys) -> None:
    if keys is not None and not (isinstance(keys, list | tuple) and 2 <= len(keys) <= 3):
        raise ValueError(
            f"keys must name the input, the target and perhaps the environment; got {keys!r}."
        )


class Batch(NamedTuple):
    rows: Tensor | None  # positions in this rank's data set. None for a stream
    inputs: object
    unchecked_targets: object  # prediction needs none, so they are checked only when read
    environments: ArrayLike | None
    dict_keys: list[object]  # empty unless the batch came as a dict

    @property
    def targets(self) -> Tensor:
        if self.unchecked_targets is None and self.dict_keys:
            raise ValueError(
                f"The batches are dicts with the keys {self.dict_keys}. Name those of the "
                'input and the target, as in keys=("image", "label").'
            )
        if not isinstance(self.unchecked_targets, Tensor):
            raise ValueError("data must give (input, target) pairs, with numbers as the targets.")
        return self.unchecked_targets


@dataclass
class _Numbered(Dataset[tuple[int, object]]):
    """A data set whose items come with their row numbers."""

    dataset: Dataset[object]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: int) -> tuple[int, object]:
        return row, self.dataset[row]


@dataclass
class _CollateNumbered:
    collate: Callable[[list[object]], object]

    def __call__(self, items: Sequence[tuple[int, object]]) -> tuple[Tensor, object]:
        return torch.tensor([row for row, _ in items]), self.collate([item for _, item in items])


class Batches:
    """The batches of a Dataset or a DataLoader. A loader's sampler, collation and workers are kept.

    Batches go to the device of the tensor `like`, and from float64 to its precision. Ranks
    split a Dataset among them. A loader without a DistributedSampler is one rank's own data.

    Attributes
    ----------
    n_rows : int or None
        The length of this rank's data set. None for a stream, whose rows have no numbers.
    own_rows : slice
        This rank's share of its data set: all of it, unless the ranks split one data set.
    first_row : int
        Where this rank's data set starts among all ranks' rows.
    """

    def __init__(
        self, data: Data, batch_size: int, like: Tensor, keys: Keys, ranks: Ranks = ONE_PROCESS
    ) -> None:
        self._is_users_loader = isinstance(data, DataLoader)
        if isinstance(data, DataLoader):
            loader, length = data, _checked_length(data.dataset, type(data))
        else:
            length = _checked_length(data, type(data))
            loader = _default_loader(data, length, batch_size, ranks)
        self._loader, self._batch_size = loader, loader.batch_size or batch_size
        self._like, self._keys, self._ranks = like, keys, ranks
        self._cached: TensorDataset | None = None
        self.n_rows = None if loader.batch_sampler is None else length

        n_rows = self.n_rows or 0
        sizes, counts = zip(*ranks.from_each((n_rows, self.count)), strict=True)
        if len(set(counts)) > 1:
            raise ValueError(f"Every rank needs the same number of batches; they have {counts}.")
        self._is_split = ranks.size > 1 and any(
            isinstance(sampler, DistributedSampler) for sampler in self._row_samplers
        )
        if self._is_split:
            if n_rows < ranks.size:
                raise ValueError(f"data has {n_rows} rows, which is fewer than the ranks.")
            start, stop = (n_rows * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
            self.own_rows, self.first_row = slice(start, stop), 0
        else:
            self.own_rows, self.first_row = slice(None), sum(sizes[: ranks.rank])

    @property
    def count(self) -> int | None:
        """The number of batches in an epoch. None for a stream."""
        return None if self.n_rows is None else len(self._loader)

    @property
    def generators(self) -> list[torch.Generator]:
        """The loader's own sources of randomness, which a checkpoint must hold."""
        owners = self._loader, *self._row_samplers
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    @property
    def _row_samplers(self) -> tuple[object, object]:
        """The loader's sampler, and the one inside its batch sampler if that has one."""
        return self._loader.sampler, getattr(self._loader.batch_sampler, "sampler", None)

    def cache(self, inputs: Tensor, targets: Tensor) -> None:
        """Serve these tensors, which are for `own_rows`, in place of the data set."""
        ranks = self._ranks if self._is_split else ONE_PROCESS
        self._cached = TensorDataset(ranks.join_rows(inputs), ranks.join_rows(targets))

    def uncached(self) -> "Batches":
        """A copy that reads the data set itself."""
        original = copy(self)
        original._cached = None
        return original

    def draws_per_row(self) -> Tensor:
        """How often one epoch's sampler draws each of `own_rows`."""
        loader, n_rows = self._loader, self.n_rows or 0
        if self._is_split:
            return torch.ones(n_rows)[self.own_rows]
        if loader.batch_size:
            drawn = [int(row) for row in loader.sampler]
        else:
            assert loader.batch_sampler is not None
            drawn = [int(row) for batch in loader.batch_sampler for row in batch]
        return torch.tensor(drawn, dtype=torch.long).bincount(minlength=n_rows).float()

    def epoch(self, number: int, seed: int) -> Iterator[Batch]:
        """The batches to train on."""
        loader = self._loader
        if not self._is_users_loader and isinstance(loader.sampler, DistributedSampler):
            loader.sampler.seed = seed
        samplers: list[object] = [loader.sampler, loader.batch_sampler]
        for sampler in samplers:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(number)
        if self.n_rows is None:
            return self._ranks.in_step(self._unnumbered())
        return self._numbered(batch_sampler=loader.batch_sampler, generator=loader.generator)

    def in_order(self) -> Iterator[Batch]:
        """Each of `own_rows` once."""
        if self.n_rows is None:
            return self._unnumbered()
        rows = range(self.n_rows)[self.own_rows]
        # A loader draws a seed for its workers. With a generator of its own, that leaves torch's
        # global one, and so the training, as it was.
        generator = torch.Generator()
        return self._numbered(batch_size=self._batch_size, sampler=rows, generator=generator)

    def as_given(self) -> Iterator[Batch]:
        """The rows that a loader's sampler chooses, or all the rows of a data set."""
        return self._unnumbered() if self._is_users_loader else self.in_order()

    def _unnumbered(self) -> Iterator[Batch]:
        return (self._batch(None, collated) for collated in self._loader)

    def _numbered(
        self,
        *,
        generator: torch.Generator | None,
        batch_size: int = 1,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[list[int]] | None = None,
    ) -> Iterator[Batch]:
        """One pass, by a loader like the user's. The arguments are those of DataLoader."""
        loader = self._loader if self._cached is None else DataLoader(self._cached)
        numbered = DataLoader(
            _Numbered(loader.dataset, self.n_rows or 0),
            batch_size=batch_size,
            sampler=sampler,
            batch_sampler=batch_sampler,
            generator=generator,
            collate_fn=_CollateNumbered(loader.collate_fn),
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            prefetch_factor=loader.prefetch_factor,
            multiprocessing_context=loader.multiprocessing_context,
        )
        return (self._batch(rows, collated) for rows, collated in numbered)

    def _batch(self, rows: Tensor | None, collated: object) -> Batch:
        inputs, targets, environments = [*self._fields(collated), None, None][:3]
        dict_keys = list(collated) if isinstance(collated, Mapping) else []
        return Batch(rows, self._moved(inputs), self._moved(targets), environments, dict_keys)

    def _fields(self, collated: object) -> Sequence[Any]:
        """The input, and then the target and the environment if the batch has them."""
        if not (self._keys and isinstance(collated, Mapping)):
            return collated if isinstance(collated, list | tuple) else [collated]
        input_key, *other_keys = self._keys
        names = [input_key] if isinstance(input_key, str) else input_key
        if absent := [name for name in names if name not in collated]:
            raise ValueError(f"keys names {absent}, but the batches have {list(collated)}.")
        if isinstance(input_key, str):
            inputs = collated[input_key]
        else:
            inputs = {name: collated[name] for name in names}
        return [inputs, *map(collated.get, other_keys)]

    def _moved(self, value: object) -> object:
        """On the model's device. Whatever has a ``to`` method is moved, in dicts and lists too."""
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._moved(item) for item in value]
        if isinstance(value, Tensor) and value.dtype == torch.float64:  # NumPy's default
            value = value.to(torch.promote_types(self._like.dtype, torch.float32))
        return value.to(self._like.device) if hasattr(value, "to") else value


def _checked_length(dataset: object, given_type: type) -> int | None:
    """The number of rows, or None for a stream."""
    if isinstance(dataset, IterableDataset):
        return None
    if isinstance(dataset, tuple | dict | str) or not isinstance(dataset, Indexable):
        raise ValueError(
            f"data must be a Dataset or a DataLoader; got {given_type.__name__}. "
            "Wrap tensors in a TensorDataset."
        )
    if len(dataset) == 0:
        raise ValueError("data has no rows.")
    return len(dataset)


def _default_loader(
    dataset: Any,  # torch's annotations ask for a Dataset, but it takes any Indexable
    length: int | None,
    batch_size: int,
    ranks: Ranks,
) -> DataLoader[object]:
    """A loader that shuffles the rows and splits them among the ranks. A stream is only batched."""
    if length is None:
        return DataLoader(dataset, batch_size)
    sampler: DistributedSampler[int] | None = None
    if ranks.size > 1:
        sampler = DistributedSampler(dataset, ranks.size, ranks.rank)
        length = len(sampler)
    # Batch normalisation cannot train on a last batch of one row.
    drop_last = length > batch_size and length % batch_size == 1
    return DataLoader(dataset, batch_size, sampler is None, sampler, drop_last=drop_last)
