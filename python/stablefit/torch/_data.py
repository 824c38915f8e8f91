"""Batches that know which rows of the data set they hold."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, TensorDataset

from stablefit.torch._loaders import NumberedLoader, check_keeps_order, draws_per_row, samplers_of
from stablefit.torch._modes import seeded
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
    rows: Tensor | None  # positions in this rank's data set. None unless they were asked for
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


class Batches:
    """The batches of a Dataset or a DataLoader. A loader runs as it would in plain torch.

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
        self._loader = loader
        self.batch_size = getattr(loader.batch_sampler, "batch_size", None) or batch_size
        self._numbered: NumberedLoader | None = None  # for training, once row numbers are wanted
        self._like, self._keys, self._ranks = like, keys, ranks
        self._cached: DataLoader[Any] | None = None
        self.n_rows = None if loader.batch_sampler is None else length
        if not self._is_users_loader and loader.batch_sampler is not None and length:
            self._numbered = NumberedLoader(loader, loader.batch_sampler)

        n_rows = self.n_rows or 0
        sizes, counts = zip(*ranks.from_each((n_rows, self.count)), strict=True)
        if len(set(counts)) > 1:
            raise ValueError(f"Every rank needs the same number of batches; they have {counts}.")
        self._is_split = ranks.size > 1 and any(
            isinstance(sampler, DistributedSampler) for sampler in samplers_of(loader)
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
        sampler, _, inner_sampler = samplers_of(self._loader)
        owners = self._loader, sampler, inner_sampler
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    @cached_property
    def draws(self) -> Tensor:
        """How often an epoch draws each row of this rank's data set. One with 0 must not count."""
        if self._is_split:
            return torch.ones(self.n_rows or 0)
        states = [generator.get_state() for generator in self.generators]
        with seeded(self._like.device, 0):
            draws = draws_per_row(self._loader, self.n_rows or 0)
        for generator, state in zip(self.generators, states, strict=True):
            generator.set_state(state)
        if not draws.any():
            raise ValueError("data gave no batch to train on.")
        return draws

    def number_rows(self) -> None:
        """From now on each batch has its row numbers. It is an error if they cannot be known."""
        if self.n_rows is None or self._loader.batch_sampler is None:
            raise ValueError(
                'sample_weight, cache_features and every weighting but "batch" and "none" need '
                "rows that can be indexed, not an IterableDataset or a loader without batching."
            )
        with seeded(self._like.device, 0):
            check_keeps_order(self._loader, self.draws.nonzero()[:, 0])
        self._numbered = NumberedLoader(self._loader, self._loader.batch_sampler)

    def cache(self, inputs: Tensor, targets: Tensor) -> None:
        """Serve these tensors, which are for `own_rows`, in place of the data set."""
        ranks = self._ranks if self._is_split else ONE_PROCESS
        cached = TensorDataset(ranks.join_rows(inputs), ranks.join_rows(targets))
        self._cached = DataLoader(cached, generator=self._loader.generator)
        self._numbered = NumberedLoader(self._cached, self._loader.batch_sampler or ())

    def uncached(self) -> "Batches":
        """A copy whose `in_order` reads the data set itself."""
        original = copy(self)
        original._cached = None
        return original

    def epoch(self, number: int, seed: int) -> Iterator[Batch]:
        """The batches to train on."""
        loader = self._loader
        if not self._is_users_loader and isinstance(loader.sampler, DistributedSampler):
            loader.sampler.seed = seed
        for sampler in {id(sampler): sampler for sampler in samplers_of(loader)}.values():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(number)
        if self._numbered is not None:
            return (self._batch(rows, collated) for rows, collated in self._numbered)
        unnumbered = self._unnumbered()
        return self._ranks.in_step(unnumbered) if self.n_rows is None else unnumbered

    def in_order(self) -> Iterator[Batch]:
        """Each of `own_rows` once."""
        if self.n_rows is None:
            return self._unnumbered()
        rows, size = list(range(self.n_rows)[self.own_rows]), self.batch_size
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        # A loader draws a seed for its workers. With a generator of its own, that leaves torch's
        # global one, and so the training, as it was.
        loader = self._loader if self._cached is None else self._cached
        numbered = NumberedLoader(
            loader, batches, generator=torch.Generator(), persistent_workers=False
        )
        return (self._batch(rows, collated) for rows, collated in numbered)

    def as_given(self) -> Iterator[Batch]:
        """The rows that a loader's sampler chooses, or all the rows of a data set."""
        return self._unnumbered() if self._is_users_loader else self.in_order()

    def _unnumbered(self) -> Iterator[Batch]:
        return (self._batch(None, collated) for collated in self._loader)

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
