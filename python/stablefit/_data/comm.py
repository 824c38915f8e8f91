"""The processes that share one job. Each must make the same calls, in the same order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from stablefit._utils.types import Array

_T = TypeVar("_T")


class Comm:
    """One process alone. `torch_comm` has the version for several."""

    rank = 0
    size = 1

    def sum(self, values: Array) -> Array:
        """The sum of every rank's float64 array."""
        return values

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def share(self, value: Any = None) -> Any:
        """Rank 0's value. The others need not give one."""
        return value

    def funnel(self, items: Iterable[_T]) -> Iterator[_T]:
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
