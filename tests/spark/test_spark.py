import datetime
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import stablefit as sf
from documented_weigher import AnchorDecorrelator
from manual import DOCS, check_docstring, examples
from spark_support import partitioned, sorted_table
from stablefit.exceptions import ColumnWarning
from support import assert_close, correlated, run_python

FEATURES = ["a", "b.x", "B `c`", "site"]
TIGHT = {"tol": 1e-9, "random_state": 0}
LARGE, SMALL = sorted_table(100_000), sorted_table(600)


def weights(frame):
    return frame.select(frame.columns[-1]).toArrow()[0].to_numpy()


@pytest.fixture(scope="module")
def large(spark):
    frame = partitioned(spark, LARGE, [0, 1, 90_000, 90_000]).localCheckpoint()
    assert frame.rdd.getNumPartitions() == 5
    return frame


@pytest.fixture(scope="module")
def small(spark):
    return partitioned(spark, SMALL, [100]).localCheckpoint()


def test_sorted_uneven_partitions_match_one_process(large, monkeypatch, tmp_path):
    monkeypatch.setattr("stablefit._io.spark_table._BLOCK_VALUES", 100_000)  # several in a task
    weigher = sf.spark.fit(sf.Decorrelator(min_ess=0.7), large, columns=FEATURES, sample_weight="w")
    alone = clone(weigher).fit(LARGE.select(FEATURES), sample_weight=LARGE["w"])
    assert np.ptp(alone.weights_) > 1 and not hasattr(weigher, "weights_")
    result = sf.spark.weigh(weigher, large).toArrow()
    assert result.drop_columns("weight").to_pydict() == LARGE.to_pydict()
    assert_close(result["weight"].to_numpy(), alone.weights_, 1e-6)
    ours, theirs = weigher.report(), alone.report()
    assert (ours.n_rows, ours.names) == (100_000, theirs.names)
    for name in ("ess", "max_weight", "share_at_min", "correlation_after", "mean_after"):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-6)

    weigher.save(tmp_path / "w.sf")
    for copy in (sf.load(tmp_path / "w.sf"), pickle.loads(pickle.dumps(weigher))):
        assert_close(copy.weigh(LARGE), alone.weights_, 1e-6)


@pytest.mark.parametrize(
    ("weigher", "y", "target"),
    [
        (sf.Decorrelator(features="rff", n_frequencies=2, **TIGHT), None, None),
        (sf.GlobalBalancer(**TIGHT), None, None),
        (sf.ConfounderBalancer(**TIGHT), "arm", None),
        (sf.ConfounderBalancer(estimand="att", reference="none"), "arm", None),
        (sf.DVD(**TIGHT), "arm", None),
        (sf.TargetBalancer(), None, {"a": 0.2, "site": {"NA": 0.2, "q": 0.4, "r": 0.4}}),
        (AnchorDecorrelator(anchor="a", **TIGHT), None, None),
    ],
    ids=["rff", "global", "ate", "att", "dvd", "target", "new weigher"],
)
def test_every_weigher_on_the_dual_solver(small, weigher, y, target):
    given = {"target": target} if target else {}
    if y:
        given["environments" if isinstance(weigher, sf.DVD) else "y"] = SMALL[y].to_numpy()
    alone = clone(weigher).fit(SMALL.select(FEATURES), **given)
    sf.spark.fit(weigher, small, columns=FEATURES, y=y, target=target)
    assert np.ptp(alone.weights_) > 0.3
    assert_close(weights(sf.spark.weigh(weigher, small, y=y)), alone.weights_, 1e-6)
    if balance := alone.report().balance:
        assert_close(weigher.report().balance.ess_after, balance.ess_after, 1e-6)
    assert b"spark" not in pickle.dumps(weigher)


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_gaps(spark, missing):
    table, rows = SMALL.drop_columns("arm"), np.arange(600)
    holes = {"b.x": (rows < 20) | (rows % 9 == 0), "site": rows % 11 == 0}
    for name, mask in holes.items():
        column = pc.if_else(mask, None, table[name])
        table = table.set_column(table.column_names.index(name), name, column)
    frame, weigher = (
        partitioned(spark, table[::-1], [580]),
        sf.Decorrelator(missing=missing, **TIGHT),
    )
    alone = clone(weigher).fit(table.select(FEATURES), sample_weight=table["w"])
    sf.spark.fit(weigher, frame, sample_weight="w")
    product = weights(sf.spark.weigh(weigher, frame, sample_weight="w", weight_name="both"))
    assert_close(product[::-1], alone.weights_ * table["w"].to_numpy(), 1e-6)
    assert (product == 0).any() == (missing == "drop") and weigher.sample_weight_name_ == "w"


def test_dropping_spares_the_columns_that_a_target_does_not_name(spark):
    table = pa.table({"a": SMALL["a"], "d": pc.if_else(np.arange(600) % 3 == 0, None, SMALL["w"])})
    frame, target = partitioned(spark, table, [100]), {"a": 0.1}
    balancer = sf.spark.fit(sf.TargetBalancer(missing="drop"), frame, target=target)
    expected = sf.TargetBalancer().fit(table.select(["a"]), target=target).weights_
    assert_close(weights(sf.spark.weigh(balancer, frame)), expected, 1e-6)


def test_many_partitions_and_many_levels(spark, monkeypatch):
    monkeypatch.setattr("stablefit._data.spark_results._MOST_ROOTS", 2)
    monkeypatch.setattr("stablefit._data.spark_results._SLICE_BYTES", 20_000)
    X = correlated(3000, 2)
    town = np.digitize(X[:, 0] + 3 * X[:, 1] % 1, np.linspace(-2, 3, 80)).astype(str)
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "town": town})
    weigher = sf.Decorrelator(min_ess=0.9, **TIGHT)
    sf.spark.fit(weigher, partitioned(spark, table, [10, 900, 2000]))
    assert not weigher._schema.dense_columns.all()
    assert_close(weigher.weigh(table), clone(weigher).fit(table).weights_, 1e-6)


def test_a_retried_task_changes_nothing(small, tmp_path):
    class Flaky(sf.Decorrelator):
        """It first takes a sum that fails once in each task."""

        def _solve(self, data):
            def count(shard):
                if not (mark := tmp_path / str(len(shard.X))).exists():
                    mark.touch()
                    raise RuntimeError("lost")
                return np.array([len(shard.X)], float)

            assert data.rows.reduce(count) == 600
            return super()._solve(data)

    def failing(batches):
        yield from batches
        if not (mark := tmp_path / "source").exists():
            mark.touch()
            raise RuntimeError("lost")

    plain = small.select("a", "w", "site")
    calm = sf.spark.fit(sf.Decorrelator(), plain)
    retried = sf.spark.fit(Flaky(), plain.mapInArrow(failing, plain.schema))
    assert {path.name for path in tmp_path.iterdir()} == {"source", "100", "500"}
    assert np.array_equal(retried.weigh(SMALL), calm.weigh(SMALL))


def test_no_column_is_left_out_and_a_doubtful_one_is_named(spark):
    """A file would lose the first three, with a warning."""
    columns = ["id", "double(null) as empty", "string(id) as store_id", "sin(id) as a", "7 as same"]
    frame = spark.range(30, numPartitions=2).selectExpr(*columns)
    with pytest.warns(ColumnWarning, match="'store_id' has 30 different labels"):
        weigher = sf.spark.fit(sf.Decorrelator(missing="fill", min_ess=1), frame)
    assert weigher.feature_names_in_.tolist() == frame.columns
    assert weigher.report().constant == ["empty", "same"]


def test_weighing_returns_columns_of_every_type_as_they_were(spark):
    numbers = [
        f"cast(nullif(id, {j}) as {kind}) as {kind}{j}"
        for j in range(2)
        for kind in ("float", "double", "long", "int", "short", "byte", "decimal")
    ]
    others = ["9007199254740993 + id as odd", "array(id) as list", "date'2020-01-01' as day"]
    frame = spark.range(5, numPartitions=1).selectExpr("id / 2 as a", *numbers, *others, "id as w")
    weigher = sf.Decorrelator().fit(SMALL.select(["a", "w"]))
    result = sf.spark.weigh(weigher, frame)
    assert result.drop("weight").schema == frame.schema
    assert result.toArrow().drop_columns("weight").equals(frame.toArrow())


def test_a_weigher_fitted_anywhere_applies(small):
    X = SMALL.select(["a", "b.x"])
    srdo = sf.SRDO(random_state=0).fit(X)
    assert_close(weights(sf.spark.weigh(srdo, small)), srdo.weigh(X), 1e-9)
    unnamed = sf.Decorrelator().fit(np.column_stack(X.columns))
    result = sf.spark.weigh(unnamed, small.select("a", "`b.x`"))
    assert_close(weights(result), unnamed.weights_, 1e-9)
    assert result.where("a > 1e9").count() == 0


def test_weighing_is_lazy_and_names_a_bad_column(spark):
    weigher = sf.Decorrelator().fit(SMALL.select(["a", "w"]))
    result = sf.spark.weigh(weigher, spark.sql("select double(null) as a, 1.0 as w"))
    with pytest.raises(Exception, match="NaN in column 'a'"):
        result.collect()


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("if(id = 5007, null, id)", {}, r"partition 1: .* NaN in column 'c', row 7\. Use missing"),
        ("if(id = 3, double('inf'), id)", {}, "infinity in column 'c', row 3"),
        ("string(id)", {}, "'c' has over 4,096 levels"),
        ("date'2020-01-01'", {}, "'c' has type Date"),
        ("array(id)", {}, "'c' has type List"),
        ("id - 9", {"sample_weight": "c"}, "negative weight in column 'c'"),
        ("0", {"sample_weight": "c"}, "'c' is zero in every row"),
        ("'one'", {"sample_weight": "c"}, "'c' holds text"),
        ("id", {"columns": ["a", "cc"]}, "columns names 'cc'.* Did you mean 'c'"),
        ("id", {"y": np.ones(3)}, "y must be a column's name"),
        ("id", {"target": {}}, "takes no target"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(spark, column, options, message):
    frame = spark.range(10_000, numPartitions=2).selectExpr("sin(id) as a", f"{column} as c")
    weigher = sf.Decorrelator().fit(correlated(50, 3))
    before, stored = weigher.weights_, len(spark.sparkContext._jsc.getPersistentRDDs())
    with pytest.raises(ValueError, match=message):
        sf.spark.fit(weigher, frame, **options)
    assert weigher.weights_ is before and weigher.n_features_in_ == 3
    assert len(spark.sparkContext._jsc.getPersistentRDDs()) <= stored


def test_wrong_calls(spark, small):
    fitted = sf.Decorrelator().fit(SMALL.select(["a", "w"]))
    day = pa.table({"a": [1.0], "w": [datetime.date(2020, 1, 1)]})
    for call, message in [
        (lambda: sf.spark.fit(sf.Decorrelator(), small.limit(0)), "no rows"),
        (lambda: sf.spark.fit(sf.Decorrelator(), small.select("a", "a")), "2 columns named 'a'"),
        (lambda: sf.spark.fit(sf.Decorrelator(), SMALL), "got pyarrow's Table"),
        (lambda: sf.spark.fit(sf.Decorrelator(min_ess=2), small), "min_ess"),
        (lambda: sf.spark.fit(sf.SRDO(), small), "Fit it to a sample"),
        (lambda: sf.spark.fit(sf.ConfounderBalancer(), small), "needs y="),
        (lambda: sf.spark.fit(sf.TargetBalancer(), small), "needs target="),
        (lambda: sf.Decorrelator().fit(small), "Use sf.spark.fit"),
        (lambda: sf.spark.weigh(fitted, small.drop("a")), "names 'a'"),
        (lambda: sf.spark.weigh(fitted, small, weight_name="W"), "weight_name"),
        (lambda: sf.spark.weigh(fitted, small.selectExpr("site as a", "w")), "'a' holds labels"),
        (lambda: sf.spark.weigh(fitted, spark.createDataFrame(day)), "'w' has type Date"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        sf.spark.weigh(sf.Decorrelator(), small)


def test_the_manuals_example(spark):
    assert examples.outdated(DOCS / "how-to" / "spark.md") == []


@pytest.mark.parametrize("name", sf.spark.__all__)
def test_a_docstring_example_prints_what_it_shows(name, spark):
    check_docstring(getattr(sf.spark, name), spark=spark)


CLUSTER = """
import os, numpy as np, stablefit as sf
from pyspark.sql import SparkSession
from spark_support import SETTINGS

limits = {"spark.driver.maxResultSize": "3m", "spark.executor.memory": "512m"}
builder = SparkSession.builder.master("local-cluster[2, 1, 512]").config(map=SETTINGS | limits)
spark = builder.getOrCreate()
columns = ["id / 4e5 as a", "id / 4e5 + sin(id) as b", "sin(id) + cos(3 * id) as c"]
frame = spark.range(400_000, numPartitions=3).selectExpr(*columns)  # 9.6 MB
weigher = sf.spark.fit(sf.Decorrelator(), frame)
sums = sf.spark.weigh(weigher, frame).selectExpr("avg(weight)", "avg(weight * b * c)").first()
i = np.arange(400_000)
X = np.c_[i / 4e5, i / 4e5 + np.sin(i), np.sin(i) + np.cos(3 * i)]
w = sf.Decorrelator().fit(X).weights_
print(np.abs(weigher.weigh(X) - w).max(), sums[0] - 1, sums[1] - np.mean(w * X[:, 1] * X[:, 2]))
spark.stop()
"""


def test_separate_executors_and_a_driver_that_cannot_take_the_table():
    result = run_python(CLUSTER)
    assert result.returncode == 0, result.stderr[-3000:]
    gaps = np.array(result.stdout.split()[-3:], float)
    assert np.abs(gaps).max() < 1e-6


SMALL_DRIVER = """
import numpy as np, pyarrow as pa, stablefit as sf
from pyspark.sql import SparkSession
from spark_support import SETTINGS, partitioned
from support import correlated

limit = {"spark.driver.maxResultSize": "600k"}
spark = SparkSession.builder.master("local[2]").config(map=SETTINGS | limit).getOrCreate()
for n_rows, n_partitions in (256, 32), (2000, 5):  # the second's sample is 1 MB
    X = correlated(n_rows, 64)
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)})
    frame = partitioned(spark, table, range(0, n_rows, n_rows // n_partitions)[1:])
    assert frame.rdd.getNumPartitions() == n_partitions
    weigher = sf.spark.fit(sf.Decorrelator(tol=1e-9), frame)
    alone = sf.Decorrelator(tol=1e-9).fit(table).weights_
    assert np.ptp(alone) > 1
    print(np.abs(weigher.weigh(table) - alone).max())
spark.stop()
"""


def test_many_partitions_of_a_wide_table_and_a_driver_that_takes_600_kb():
    result = run_python(SMALL_DRIVER)
    assert result.returncode == 0, result.stderr[-3000:]
    assert np.array(result.stdout.split()[-2:], float).max() < 1e-6
