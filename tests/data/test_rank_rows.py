"""Rows, weights and tables on several ranks, which here are threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stablefit._data.comm import ALONE, Comm
from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import TableEstimator
from stablefit._data.rank_rows import RankRows, relative_weights, rows_among
from stablefit._data.rows import Rows
from stablefit._data.y_role import YRole
from stablefit._io.inputs import training_data
from stablefit._io.stream import Stream

each_error = pytest.mark.parametrize(
    ("error", "own", "message"),
    [
        (ValueError("bad"), "ValueError: bad", "bad"),
        (OSError("full"), "OSError: full", "full"),
        (MemoryError(), "MemoryError: ", "MemoryError"),
    ],
)


@pytest.fixture(autouse=True)
def unshared_locks(monkeypatch):
    """In Python 3.11 a cached property has one lock for all instances, which ranks do not share."""
    for cached in Rows._sizes, Rows.total:
        monkeypatch.setattr(cached, "lock", nullcontext(), raising=False)


class ThreadComm(Comm):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def gather(self, value):
        self._slots[self.rank] = value
        self._barrier.wait()
        values = list(self._slots)
        self._barrier.wait()
        return values

    def sum(self, values):
        return sum(self.gather(values))

    def share(self, value=None):
        return self.gather(value)[0]


def on_ranks(size, work):
    """What `work(comm)` returns on each rank, or its error as text."""
    slots, barrier = [None] * size, threading.Barrier(size, timeout=5)

    def run(rank):
        try:
            return work(ThreadComm(rank, slots, barrier))
        except (ValueError, OSError, MemoryError) as error:
            return f"{type(error).__name__}: {error}"

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def own_rows(comm):
    return rows_among(comm, np.full((comm.rank + 1, 1), 10.0 * comm.rank))


def fail(error):
    raise error


def test_one_process_alone_gets_its_own_values_back():
    assert (ALONE.rank, ALONE.size) == (0, 1)
    assert (ALONE.sum(3), ALONE.gather(4), ALONE.share(5)) == (3, [4], 5)
    assert list(ALONE.funnel("ab")) == ["a", "b"]
    assert type(own_rows(ALONE)) is Rows


def test_each_rank_holds_one_shard():
    def work(comm):
        rows = own_rows(comm)
        assert isinstance(rows, RankRows)
        assert (rows.is_whole, rows.count, rows.total) == (False, 6, 6)
        assert rows.reduce(lambda shard, a, b: a * shard.X.sum() + b, 2, b=1) == 163
        assert rows.collect(lambda shard, a, b: shard.shard_number + a + b, 2, b=3) == [5, 6, 7]
        return rows.is_first, rows.map(lambda shard: len(shard.X)), rows.agree_on(lambda: comm.rank)

    assert on_ranks(3, work) == [(True, 1, 0), (False, 2, 0), (False, 3, 0)]


@each_error
@pytest.mark.parametrize("method", ["map", "collect", "agree_on"])
def test_an_error_on_one_rank_is_raised_on_all(method, error, own, message):
    def work(comm):
        return getattr(own_rows(comm), method)(lambda *_: comm.rank == 1 and fail(error))

    other = f"ValueError: On rank 1: {message}"
    assert on_ranks(3, work) == [other, own, other]


def test_the_other_ranks_follow_each_request_of_the_first():
    def work(comm):
        rows, followed = own_rows(comm), []
        result = rows.lead(lambda: [comm.rank, rows.announce(7), rows.announce(8)], followed.append)
        return result, followed

    assert on_ranks(2, work) == [([0, 7, 8], []), ([0, 7, 8], [7, 8])]


@each_error
def test_a_failed_search_is_raised_on_all_ranks(error, own, message):
    found = on_ranks(2, lambda comm: own_rows(comm).lead(lambda: fail(error)))
    assert found == [own, f"ValueError: On rank 0: {message}"]


@pytest.mark.parametrize("size", [9, 30])
@pytest.mark.parametrize("weights", [None, np.arange(30) % 4 / 2])
def test_summaries_do_not_depend_on_the_split_into_shards(size, weights):
    X = np.arange(30.0)[:, None]
    shards = slice(0, 0), slice(0, 4), slice(4, 19), slice(19, 30)

    def summary(rows):
        sample = rows.sample(size)
        spread = rows.mean_and_variance(rows.X[:, 0])
        return [*sample.X[:, 0], sample.total, rows.effective_count(), *spread]

    def work(comm):
        own = shards[comm.rank]
        return summary(rows_among(comm, X[own], None if weights is None else weights[own]))

    assert_allclose(on_ranks(4, work), [summary(Rows(X, weights))] * 4)


def relative(given, lengths):
    return on_ranks(len(given), lambda c: relative_weights(c, given[c.rank], lengths[c.rank]))


def test_weights_are_relative_to_the_largest_on_any_rank():
    found = relative([np.float32([1, 2]), [0], None, [8]], [2, 1, 0, 1])
    assert [w.tolist() for w in found] == [[0.125, 0.25], [0], [], [1]]
    assert found[0].dtype == np.float64
    assert [w.tolist() for w in relative([[0.25], None], [1, 0])] == [[1], []]
    assert relative([None, []], [2, 0]) == [None, None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[1], [1], None], "Rank 2 has no sample_weight, but others do."),
        ([[0], [0]], "sample_weight is zero in every row of every rank."),
        ([[0]], "sample_weight is zero in every row; at least one weight must be positive."),
        ([[1], [-1]], "On rank 1: sample_weight is negative in row 0."),
    ],
)
def test_unusable_weights_are_refused(given, message):
    assert relative(given, [1] * len(given))[0] == f"ValueError: {message}"


def learnt(*tables):
    return on_ranks(len(tables), lambda c: learn_table(TableEstimator(), tables[c.rank], comm=c))


def test_all_ranks_learn_the_levels_of_all_even_those_without_rows():
    frame = pd.DataFrame({"g": ["b", "b", "b", "a"]})
    tables = learnt(frame[:3], frame[:0], frame[3:])
    assert [table.schema.categories[0].shares.tolist() for table in tables] == [[0.25, 0.75]] * 3
    assert [table.rows.X.tolist() for table in tables] == [[[0, 1]] * 3, [], [[1, 0]]]


@pytest.mark.filterwarnings("error")
def test_one_ranks_few_rows_do_not_make_a_category_look_like_identifiers():
    frame = pd.DataFrame({"g": [f"level {i}" for i in range(30)]})
    assert [table.rows.width for table in learnt(frame, frame)] == [30, 30]


@pytest.mark.parametrize(
    ("columns", "detail"),
    [
        ("bcd", "'d' is on one only"),
        ("b", "'c' is on one only"),
        ("ab", "'a' is on one only"),
        ("cb", "their order differs"),
    ],
)
def test_ranks_must_have_the_same_columns(columns, detail):
    frames = [pd.DataFrame({name: [1.0] for name in names}) for names in ("bc", "bc", columns)]
    assert learnt(*frames) == [f"ValueError: Ranks 0 and 2 have different columns: {detail}."] * 3


def test_a_column_must_be_of_one_kind_on_all_ranks():
    message = "ValueError: Column 'g' holds numbers on one rank and labels on another."
    assert learnt(pd.DataFrame({"g": ["a"]}), pd.DataFrame({"g": [1.0]})) == [message] * 2


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"tol": 1000.0}, None),
        ({"tol": 999}, "Ranks 0 and 2 differ in tol: 1000 and 999."),
        ({"tol": 1001}, "Ranks 0 and 2 differ in tol: 1000 and 1001."),
        ({}, "Ranks 0 and 2 differ in tol: 1000 and None."),
    ],
)
def test_ranks_must_have_the_same_options(last, message):
    def work(comm):
        options = last if comm.rank == 2 else {"tol": 1000}
        return training_data(np.eye(2), comm=comm).checked(lambda: comm.rank, options)

    assert on_ranks(3, work) == ([f"ValueError: {message}"] * 3 if message else [0, 1, 2])


def test_all_ranks_or_none_use_a_stream():
    def work(comm):
        X = Stream(np.eye(2)) if comm.rank else np.eye(2)
        return training_data(X, comm=comm).checked(list, {})

    message = "ValueError: Ranks 0 and 1 differ in using a Stream: False and True."
    assert on_ranks(2, work) == [message] * 2


def test_a_shared_stream_brings_its_own_ranks():
    def work(comm):
        stream = Stream(np.eye(2))
        stream._comm = comm
        return training_data(stream).checked(list, {"seed": comm.rank})

    assert on_ranks(2, work) == ["ValueError: Ranks 0 and 1 differ in seed: 0 and 1."] * 2


def test_a_bad_target_on_one_rank_is_raised_on_all():
    def work(comm):
        data = training_data(np.eye(2), [1, 2, 3][: 2 + comm.rank], comm=comm)
        return data.encoded(TableEstimator(), YRole())

    assert on_ranks(2, work)[0] == "ValueError: On rank 1: y has 3 rows, but X has 2."
