"""What Spark's driver and executors run, on a fake frame of Arrow batches and without Spark."""

import pickle
import re
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("pyarrow")
pytest.importorskip("pyspark")

import pyarrow as pa

from stablefit._data import spark_results, spark_rows
from stablefit._data.encoded_table import learn_table
from stablefit._data.encoder import Encoded
from stablefit._data.estimator import TableEstimator
from stablefit._data.rows import Rows, _size
from stablefit._data.schema import Category, Schema
from stablefit._data.spark_rows import BLOCK, BlockStore, Deferred, SparkRows
from stablefit._data.y_role import IGNORED, YRole
from stablefit._io import spark_table
from stablefit._io.spark_bundles import Bundles
from stablefit._io.spark_table import SparkData, by_position, features_for
from stablefit.exceptions import ColumnWarning

Row = namedtuple("Row", "key part value")
SETTINGS = {}
TASK = SimpleNamespace(partition=None)


@pytest.fixture(autouse=True)
def task_context(monkeypatch):
    context = SimpleNamespace(partitionId=lambda: TASK.partition)
    monkeypatch.setattr(spark_rows, "TaskContext", SimpleNamespace(get=lambda: context))


class Column(np.ndarray):
    def cast(self, kind):
        return self.astype({"long": np.int64}[kind])


class Frame:
    """Partitions that are lists of batches. Results come back in reverse, as they may on Spark."""

    def __init__(self, partitions, schema=None, log=None):
        self.partitions, self.schema, self.log = partitions, schema, [] if log is None else log
        self.sparkSession = SimpleNamespace(
            createDataFrame=lambda _, schema: Frame([], schema), conf=SETTINGS
        )

    @classmethod
    def of(cls, *tables):
        tables = [pa.table(table) for table in tables]
        return cls([table.to_batches() for table in tables], tables[0].schema)

    @property
    def columns(self):
        return self.schema.names

    @property
    def key(self):
        return self.toArrow()["key"].to_numpy().view(Column)

    @property
    def part(self):
        return self.toArrow()["part"].to_numpy()

    @property
    def dtypes(self):
        return [(field.name, str(field.type).replace("int64", "bigint")) for field in self.schema]

    def _changed(self, change):
        tables = [pa.Table.from_batches(batches, self.schema) for batches in self.partitions]
        partitions = [change(table).to_batches() for table in tables]
        return Frame(partitions, change(self.schema.empty_table()).schema, self.log)

    def toDF(self, *names):
        return self._changed(lambda table: table.rename_columns(list(names)))

    def select(self, names):
        return self._changed(lambda table: table.select(names))

    def selectExpr(self, *expressions):
        def evaluate(table, expression):
            if not (array := re.fullmatch(r"array\((.*)\) as \w+", expression)):
                return table[expression]
            members = table.select(array[1].split(", "))
            rows = [list(row.values()) for row in members.to_pylist()]
            return pa.array(rows, pa.list_(members[0].type))

        return self._changed(lambda table: pa.table({e: evaluate(table, e) for e in expressions}))

    def limit(self, count):
        return self

    def toArrow(self):
        return pa.Table.from_batches(
            [b for batches in self.partitions for b in batches], self.schema
        )

    def mapInArrow(self, task, schema):
        results = []
        for number, batches in enumerate(self.partitions):
            TASK.partition = number
            results.append(list(task(iter(batches))))
        return Frame(results, log=self.log)

    def groupBy(self, *columns):
        labels = np.column_stack(columns)

        def apply(task, schema):
            groups = np.unique(labels, axis=0)
            members = [np.flatnonzero((labels == group).all(axis=1))[::-1] for group in groups]
            return Frame([task(self.toArrow().take(m)).to_batches() for m in members], log=self.log)

        return SimpleNamespace(applyInArrow=apply)

    def persist(self, level):
        return self

    def unpersist(self):
        self.log.append("unpersisted")

    def collect(self):
        rows = [Row(**row) for batches in self.partitions for b in batches for row in b.to_pylist()]
        self.log.append(len(rows))
        if limit := int(SETTINGS.get("spark.driver.maxResultSize", 0)):
            assert sum(len(row.value) for row in rows) <= limit
        return rows[::-1]

    def repartition(self, count):
        batches = self.toArrow().to_batches(max_chunksize=1)
        return Frame([batches[start::count] for start in range(count)], log=self.log)

    def toLocalIterator(self):
        for batches in self.partitions:
            yield from Frame([batches], log=self.log).collect()


def refusal(function, *arguments):
    with pytest.raises(ValueError) as caught:
        function(*arguments)
    return str(caught.value)


def store_of(*partitions):
    """Each partition is a list of blocks, and each block a list of numbers."""

    def encode(blocks):
        for block in blocks:
            if block is None:
                raise ValueError("Unreadable.")
            yield Encoded(np.array(block, np.float32)[:, None], {}, {})

    frame = Frame(partitions)
    return BlockStore(frame, encode), frame.log


def total(block):
    return block.values.sum()


def test_blocks_come_back_whole_and_in_order():
    long = list(range(3000))
    store, log = store_of([[1, 2], long, [3]], [], [[4]])
    found = store.collect(lambda block, a: (block.values[:, 0] + a).tolist(), BLOCK, np.zeros(1))
    assert found == [[1, 2], long, [3], [4]]
    store.close()
    assert log == [4, "unpersisted"]


@pytest.mark.parametrize("n_pieces", [1, 2, 3, 5, 6])
def test_a_block_may_be_split_over_batches_of_pieces(n_pieces):
    TASK.partition = 3
    stored = spark_rows._stored(lambda _: ["a" * 5000, "b"], iter([]))
    batches = pa.Table.from_batches(stored).combine_chunks().to_batches(n_pieces)
    assert sum(map(len, batches)) == 6
    assert list(spark_rows._blocks(batches)) == [(3 * 2**32, "a" * 5000), (3 * 2**32 + 1, "b")]


@pytest.mark.parametrize(("count", "sent"), [(1, 1), (4, 4), (5, 1), (32, 1), (33, 2), (129, 1)])
def test_many_partial_sums_are_added_in_groups_before_they_reach_the_driver(count, sent):
    store, log = store_of(*[[[i], [1], [2]] for i in range(count)])
    store.collect(total, BLOCK)
    assert store.reduce(total, BLOCK) == sum(range(count)) + 3 * count
    assert log == [3 * count, sent]


def test_the_tree_adds_in_the_order_of_the_partitions(monkeypatch):
    monkeypatch.setattr(spark_results, "_FAN_IN", 3)
    store, _ = store_of(*[[] if i == 4 else [[i]] for i in range(14)])
    store.collect(total, BLOCK)
    tree = store.reduce(lambda block: int(total(block)), BLOCK, combine=lambda a, b: (a, b))
    assert tree == (((((0, 1), 2), (3, 5)), ((6, 7), 8)), (((9, 10), 11), (12, 13)))


@pytest.mark.parametrize("count", [2, 40])
def test_a_large_sum_goes_up_the_tree_in_slices(monkeypatch, count):
    monkeypatch.setattr(spark_results, "_SLICE_BYTES", 100)
    store, log = store_of(*[[[i], [1]] for i in range(count)])
    store.collect(total, BLOCK)
    unit = np.arange(42.0).reshape(2, 3, 7)
    found = store.reduce(lambda block: total(block) * unit, BLOCK)
    assert np.array_equal(found, sum(range(count + 1)) * unit)
    assert log[-1] == 2 * 4


def test_an_error_keeps_its_partition_on_the_way_up_the_tree(monkeypatch):
    def work(block):
        if total(block) in (37, 38, 70):
            raise ValueError("Bad.")
        return np.ones(100)

    monkeypatch.setattr(spark_results, "_SLICE_BYTES", 100)
    store, _ = store_of(*[[[i]] for i in range(80)])
    store.collect(total, BLOCK)
    assert refusal(store.reduce, work, BLOCK).startswith("In partition 37: Bad.")


def test_results_too_large_for_one_job_come_in_instalments(monkeypatch):
    monkeypatch.setitem(SETTINGS, "spark.driver.maxResultSize", "4000")
    store, _ = store_of([[1], [900]], [], [[2], [700], [3]])
    store.collect(total, BLOCK)
    found = store.collect(lambda block: np.arange(int(total(block))), BLOCK)
    assert [values.tolist() for values in found] == [list(range(n)) for n in (1, 900, 2, 700, 3)]


@pytest.mark.parametrize(
    ("setting", "budget"),
    [("600k", 153_600), ("8MB", 2**21), ("400b", 100), ("400", 100), ("0", 2**25), ("4g", 2**25)],
)
def test_a_job_may_send_a_quarter_of_the_drivers_limit(monkeypatch, setting, budget):
    monkeypatch.setitem(SETTINGS, "spark.driver.maxResultSize", setting)
    assert spark_results.job_budget(Frame([])) == budget


def test_columns_of_one_numeric_type_travel_together_and_come_back_unchanged():
    table = pa.table(
        {
            "a": [1.5, None, np.inf],
            "i": [2**62 + 1, None, 0],
            "s": ["u", None, "v"],
            "b": [0.0, 2.0, None],
            "f": pa.array([1, 2, 3], pa.float32()),
            "j": [-1, 2, 3],
            "t": ["x", "y", "z"],
        }
    )
    frame = Frame.of(table)
    bundles = Bundles(frame)
    (batch,) = bundles.pack(frame).partitions[0]
    assert batch.num_columns == 5
    assert pa.table(bundles.unpack(batch)).equals(table)
    assert pa.table(bundles.unpack(batch[2:])).equals(table[2:])


@pytest.mark.parametrize("method", ["collect", "reduce"])
def test_unreadable_input_is_raised_on_the_driver_with_its_partition(method):
    store, _ = store_of([[1]], [], [], [[1], None], [None])
    assert refusal(getattr(store, method), total, BLOCK) == "In partition 3: Unreadable."


@pytest.mark.parametrize("method", ["collect", "reduce"])
@pytest.mark.parametrize("values", [[-1, 1, -2], [1, -1, -2], [1, 1, -1]])
def test_the_first_error_of_the_work_is_raised_on_the_driver(method, values):
    def work(block):
        if total(block) < 0:
            raise ValueError(f"Got {total(block)}.")
        return total(block)

    store, _ = store_of([[1]], [[value] for value in values])
    assert refusal(getattr(store, method), work, BLOCK) == (
        "In partition 1: Got -1.0. Rows are counted in a block of the partition."
    )


def test_a_deferred_value_is_computed_when_it_is_unpickled():
    assert pickle.loads(pickle.dumps(Deferred(pow, Deferred(abs, -2), 3))) == 8


def test_each_block_is_a_shard():
    store, _ = store_of([[1, 2], [3]], [[4, 5, 6]])
    rows = SparkRows(Deferred(lambda block: block.values, BLOCK), store=store)
    assert (rows.is_whole, rows.count, rows.width, rows.dtype) == (False, 6, 1, np.float32)
    assert rows.collect(lambda shard, a, b: shard.shard_number + a + b, 2, b=3) == [5, 6, 7]
    assert rows.reduce(lambda shard, a, b: a * shard.X.sum() + b, 2, b=1) == 45
    weighted = rows.weighted(rows.map(lambda shard, a, b: a * shard.X[:, 0] + b, 2, b=1))
    assert weighted.total == 48
    X = np.arange(1.0, 7)[:, None]
    assert weighted.sample(4).X.tolist() == Rows(X, 2 * X[:, 0] + 1).sample(4).X.tolist()


def test_columns_get_plain_names_and_those_in_use_must_be_unique():
    frame = Frame.of(pa.table([[1], [2], [3], [4]], ["a.b", "A", "x", "x"]))
    assert by_position(frame).columns == ["c0", "c1", "c2", "c3"]
    assert by_position(frame, ["A", "a.b"]).toArrow().to_pydict() == {"c1": [2], "c0": [1]}
    assert refusal(by_position, frame, ["A", "x"]) == "The frame has 2 columns named 'x'."


@pytest.mark.parametrize(
    ("lengths", "joined"),
    [([], []), ([0], []), ([1, 2, 1], [4]), ([2, 2, 3, 2, 1], [4, 5, 1]), ([4, 1, 2, 1], [4, 4])],
)
def test_batches_are_joined_until_they_have_enough_rows(lengths, joined):
    batches = (pa.record_batch({"a": np.zeros(length)}) for length in lengths)
    assert [len(table) for table in spark_table._joined(batches, 4)] == joined


def test_wide_batches_are_joined_only_until_they_have_enough_bytes():
    batches = [pa.record_batch({"a": np.zeros(2)})] * 5
    assert [len(table) for table in spark_table._joined(batches, 100, 32)] == [4, 4, 2]


FIRST = {"g": ["v", "u"], "a": [1.0, 2.0], "y": ["no", "yes"], "w": [0.125, 0.25]}
SECOND = {"g": ["v"], "a": [3.0], "y": ["yes"], "w": [0.5]}


def test_a_frame_is_encoded_with_one_schema_and_released_afterwards():
    frame, model = Frame.of(FIRST, SECOND), TableEstimator()
    data = SparkData(frame, ["a", "g"], "y", "w")
    with data.encoded(model, YRole()) as table:
        rows = table.rows.sample()
        targets = table.rows.collect(lambda _, y: y[:].tolist(), table.target)
        assert "unpersisted" not in frame.log
    assert frame.log[-1] == "unpersisted"
    assert rows.X.tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 1]]
    assert rows.sample_weight.tolist() == [0.25, 0.5, 1]
    assert targets == [["no", "yes"], ["yes"]]
    assert table.schema.categories[1].shares.tolist() == [2 / 7, 5 / 7]
    assert (table.schema.reading.weight_column, table.schema.reading.parsed) == ("w", False)
    assert (model.feature_names_in_.tolist(), data.keeps_row_values) == (["a", "g"], False)


@pytest.mark.parametrize(
    ("missing", "features"),
    [("error", ["b"]), ("error", ["b", "h"]), ("drop", ["a", "g"]), ("fill", ["a", "g"])],
)
def test_the_schema_and_the_sizes_are_those_of_one_process(missing, features):
    table = pa.table(
        {
            "a": [None, 1.0, 2.0, 4.0, None, 8.0, 3.0],
            "b": np.arange(7.0),
            "g": ["u", "v", None, "u", "x", "y", "v"],
            "h": list("pqpqrrs"),
            "w": [1.0, 2.0, 0.5, 8.0, 1.0, 0.0, 3.0],
        }
    )
    model = TableEstimator()
    model.missing = missing
    alone = learn_table(model, table.select(features), sample_weight=table["w"].to_numpy())
    frame = Frame.of(*(table[i : i + 1] for i in range(7)))
    with SparkData(frame, features, None, "w").encoded(model, IGNORED) as found:
        assert found.rows._sizes == found.rows.collect(_size)
    ours, theirs = found.schema, alone.schema
    assert (ours.names, found.rows.total) == (theirs.names, alone.rows.total)
    np.testing.assert_equal(vars(ours.missing_counts), vars(theirs.missing_counts))
    assert missing == "error" or ours.means[0] == theirs.means[0]
    np.testing.assert_equal(*([c and c.shares for c in s.categories] for s in (ours, theirs)))


def learn(data, features, weight=None):
    frame = data if isinstance(data, Frame) else Frame.of(data)
    with SparkData(frame, features, "absent", weight).encoded(TableEstimator(), IGNORED) as table:
        return table


def test_an_ignored_target_is_not_read():
    table = learn(FIRST, ["a"])
    assert (table.target, table.rows.sample_weight) == (None, None)
    assert (table.rows.width, table.rows.dtype) == (1, np.float64)


@pytest.mark.parametrize(
    ("data", "features", "weight", "message"),
    [
        (FIRST, [], None, "There is no column to work on."),
        (FIRST, ["a"], "g", "Column 'g' holds text, and sample_weight must be numbers."),
        ({"a": [1.0], "w": [0]}, ["a"], "w", "Column 'w' is zero in every row."),
        (pa.table(FIRST)[:0], ["a"], "w", "The input has no rows, or none without a missing"),
        ({"a": [[1]]}, ["a"], None, "Column 'a' has type List"),
    ],
)
def test_unusable_frames_are_refused(data, features, weight, message):
    assert refusal(learn, data, features, weight).startswith(message)


def test_rows_are_counted_from_the_start_of_their_partition(monkeypatch):
    monkeypatch.setattr(spark_table, "_BLOCK_VALUES", 1)
    table = pa.table({"a": np.r_[np.zeros(9000), np.inf]})
    assert refusal(learn, Frame([table.to_batches(1000)], table.schema), ["a"]) == (
        "In partition 0: X contains infinity in column 'a', row 9000."
    )


def test_a_block_with_too_many_levels_is_refused_on_its_executor(monkeypatch):
    monkeypatch.setattr(spark_table, "MAX_COLUMNS", 30)
    labels = [str(i) for i in range(31)]
    with pytest.warns(ColumnWarning, match="has 30 different labels"):
        learn({"g": labels[:30]}, ["g"])
    assert refusal(learn, {"g": labels}, ["g"]) == (
        "In partition 0: Column 'g' has over 30 levels, which is the limit. If it holds "
        "identifiers, leave it out of columns=."
    )
    spread = Frame.of(*({"g": [label]} for label in labels))
    assert refusal(learn, spread, ["g"]).startswith("Column 'g' has over 30 levels")


def test_new_columns_are_found_by_name_and_numbers_must_stay_numbers():
    weigher = TableEstimator()
    schema = Schema(["a", "g"], [None, Category.of({"u": 1})])
    for data in FIRST, {"g": [1], "a": [2]}:
        assert features_for(weigher, schema, Frame.of(data), []) == ["a", "g"]
    assert refusal(features_for, weigher, schema, Frame.of({"g": ["u"], "a": ["1"]}), []) == (
        "Column 'a' holds labels, but was numeric in training. Cast it."
    )


@pytest.mark.parametrize(
    ("needs_y", "weight", "expected"),
    [(False, None, [2, 3]), (True, None, [12, 23]), (False, "w", [10, 0])],
)
def test_learned_weights_multiply_the_existing_ones(needs_y, weight, expected):
    weigher = SimpleNamespace(
        missing="drop",
        _schema=Schema(["a"], [None]),
        _y_role=YRole(is_needed_to_weigh=needs_y),
        weigh=lambda X, y: X[0].to_numpy() + (0 if y is None else y),
    )
    table = pa.table({"t": [10, 20], "a": [2, 3], "w": [5, None]})
    assert spark_table.weights(weigher, ["a"], "t", weight, table).tolist() == expected


def test_existing_weights_must_be_numbers():
    weigher = SimpleNamespace(
        missing="error",
        _schema=Schema(["a"], [None]),
        _y_role=IGNORED,
        weigh=lambda X, y: np.ones(2),
    )
    assert "holds labels" in refusal(
        spark_table.weights, weigher, ["a"], None, "g", pa.table(FIRST)
    )
