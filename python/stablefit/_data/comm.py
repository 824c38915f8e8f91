"""The processes that share one fit. Each must make the same calls, in the same order.

Code that walks the rows hands that walk to `each`, `total` or `per_row`. A rank runs it on its own
shard. Spark's driver has no rows, and sends it to the executors.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stablefit._utils.types import Array


class Comm:
    """One process alone. `torch_comm` has the version for several."""

    rank = 0
    size = 1

    def sum(self, values: Array) -> Array:
        """The sum of every rank's float64 array."""
        return values

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        """What `work` gives for every shard, in the order of the rows."""
        with self.together():
            own = work(*arguments)
        return self.gather(own)

    def total(self, work: Callable[..., Array], *arguments: Any) -> Array:
        """The sum over the shards of the float64 array that `work` gives."""
        return self.sum(work(*arguments))

    def per_row(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """What `work` gives for each row. It stays with the rows."""
        with self.together():
            return work(*arguments)

    def share(self, value: Any = None) -> Any:
        """Rank 0's value."""
        return value

    def funnel(self, items: Iterable[Any]) -> Iterator[Any]:
        """On rank 0, every rank's items in turn. On the others, nothing."""
        return iter(items)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Around work that uses no other call here: an error on one rank is raised on all."""
        try:
            yield
        except (ValueError, OSError, MemoryError) as error:
            self.gather(str(error) or type(error).__name__)
            raise
        for rank, message in enumerate(self.gather(None)):
            if message is not None:
                raise ValueError(f"On rank {rank}: {message}")


ALONE = Comm()
