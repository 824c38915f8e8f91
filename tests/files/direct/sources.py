"""Sources to test with, alone or shared among ranks that are threads."""

import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stablefit._data.comm import ALONE, Comm
from stablefit._io.options import Options
from stablefit._io.source import Source
from stablefit._io.survey import Survey


def source_of(data, comm=ALONE, **options):
    return Source(data, Options(**options), comm)


def survey_of(data, comm=ALONE, **options):
    return Survey(source_of(data, comm, **options), Options(**options))


def rows_of(source, name):
    return [v for batch, _ in source.batches([name], "") for v in batch[name].to_pylist()]


def refused(message, kind=ValueError):
    """A context that expects this whole message."""
    return pytest.raises(kind, match=rf"\A{re.escape(message)}\Z")


class _ThreadComm(Comm):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def gather(self, value):
        self._slots[self.rank] = pickle.dumps(value)
        self._barrier.wait()
        values = list(map(pickle.loads, self._slots))
        self._barrier.wait()
        return values

    def sum(self, values):
        return sum(self.gather(values))

    def funnel(self, items):
        for own in self.gather(list(items)):
            yield from own if self.rank == 0 else ()


def on_ranks(size, work):
    """What `work(comm)` returns on each rank."""
    slots, barrier = [None] * size, threading.Barrier(size, timeout=20)
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, [_ThreadComm(rank, slots, barrier) for rank in range(size)]))
