import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat

import stablefit as sf
from files.encoded import assert_reads, one_hot, table_of
from support import assert_close, correlated, uneven_weights

TIGHT = {"tol": 1e-9, "min_ess": 0.7, "random_state": 0}


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("stablefit._data.disk.SMALL_BYTES", 0)


def table(n):
    X = correlated(n, 5)
    frame = pd.DataFrame(X[:, :3], columns=list("abc"))
    return frame.assign(
        site=np.array(["p", "q", "r"])[np.digitize(X[:, 3], [-1, 1])], ok=X[:, 4] > 0
    )


@pytest.mark.parametrize("features", ["rank", "linear", "rff"])
def test_parquet_matches_memory(tmp_path, features):
    frame, base = table(40_000), uneven_weights(40_000)
    for number, rows in zip([2, 10], np.split(np.arange(40_000), [700]), strict=True):
        frame.assign(w=base).iloc[rows].to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    weigher = sf.Decorrelator(features=features, n_frequencies=2, **TIGHT)
    expected = weigher.fit(frame, sample_weight=base).weights_
    after = weigher.report().correlation_after
    assert_close(weigher.fit(tmp_path, sample_weight="w").weights_, expected, 1e-7)
    assert_close(weigher.report().correlation_after, after, 1e-7)
    assert_close(weigher.weigh(tmp_path), expected, 1e-7)
    assert_close(weigher.weigh(frame), expected, 1e-7)


@pytest.mark.parametrize("width", [3, 40])  # on disk by column, and by row
def test_blocks_written_beside_the_reader(tmp_path, monkeypatch, width):
    monkeypatch.setattr("stablefit._data.disk._WORTH_A_THREAD", 0)
    frame = pd.DataFrame(correlated(5000, width)).add_prefix("x")
    frame.loc[::7, "x1"] = frame.loc[4500:, "x2"] = None
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=500)
    assert_reads(tmp_path / "t.parquet", frame.dropna(), missing="drop")
    weigher = sf.Decorrelator(missing="drop", **TIGHT)
    assert_close(weigher.fit(tmp_path / "t.parquet").weights_, weigher.fit(frame).weights_, 1e-7)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(OSError, match="Set TMPDIR"):
        weigher.fit(tmp_path / "t.parquet")


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, pa.RecordBatch.from_pandas])
def test_batches_are_read_once(convert):
    frame = table(900)
    frame.loc[:299, "a"] = frame.loc[:299, "a"].round()
    batches = [frame[:300].astype({"a": int}), frame[300:300], frame[300:]]
    stream = sf.Stream(convert(batch) for batch in batches)
    assert_reads(stream, frame)
    for floor in (0.6, 0.9):
        weigher = sf.Decorrelator(min_ess=floor, tol=1e-9)
        assert_close(weigher.fit(stream).weights_, weigher.fit(frame).weights_, 1e-7)


def test_arrays_in_every_form(tmp_path, dtype):
    X, path = correlated(3000, 4, dtype), tmp_path / "x.npy"
    np.save(path, X)
    np.save(tmp_path / "swapped.npy", np.asfortranarray(X.astype(X.dtype.newbyteorder())))
    savemat(tmp_path / "x.mat", {"m": X})
    expected = sf.Decorrelator().fit(X).weights_
    files = [path, tmp_path / "swapped.npy", tmp_path / "x.mat"]
    for source in [*files, np.load(path, mmap_mode="r"), iter(np.split(X, 3))]:
        assert np.array_equal(sf.Decorrelator().fit(source).weights_, expected)
    for source in [*files, np.load(path, mmap_mode="r"), iter(np.split(X, 3))]:
        assert_reads(source, X, tolerance=0)


def test_the_target_and_the_existing_weights_are_read_beside_the_features(tmp_path):
    frame, base = table(200), uneven_weights(200)
    frame.assign(w=base).to_csv(tmp_path / "t.csv", index=False)
    for y in ("a", "site"):
        read = table_of(tmp_path / "t.csv", y, "w")
        assert np.array_equal(read.rows.X[:], one_hot(frame.drop(columns=y)))
        assert read.target[:].tolist() == frame[y].tolist()
        assert_close(read.rows.sample_weight[:], base / base.max(), 1e-15)


def test_changes_to_a_private_map_survive(tmp_path):
    np.save(tmp_path / "x.npy", correlated(3000, 3))
    X = np.load(tmp_path / "x.npy", mmap_mode="c")
    X[:, 0] = 7
    assert sf.Decorrelator().fit(X).report().constant == ["x0"] and np.all(X[:, 0] == 7)


def test_nothing_of_the_size_of_the_rows_is_allocated(tmp_path, monkeypatch):
    monkeypatch.setattr("stablefit._data.rows.Rows.step", 4096)
    monkeypatch.setattr("stablefit._data.disk.row_blocks.__kwdefaults__", {"step": 4096})
    np.save(tmp_path / "x.npy", correlated(1_000_000, 2, np.float32))
    X = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    weights = sf.Decorrelator().fit(X).weights_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 2


def test_partition_folders_are_columns(tmp_path):
    frame = table(600).sort_values("site", ignore_index=True)[["a", "b", "site"]]
    frame.to_parquet(tmp_path, partition_cols=["site"], index=False)
    assert_close(
        sf.Decorrelator().fit(tmp_path).weights_, sf.Decorrelator().fit(frame).weights_, 1e-9
    )


@pytest.mark.parametrize("treatment", ["site", "ok", "a"])
def test_balancer_takes_its_treatment_by_name(tmp_path, treatment):
    frame = table(2000)
    frame.loc[5, "b"] = np.nan
    frame.to_parquet(tmp_path / "t.parquet")
    stream, whole = sf.Stream(tmp_path / "t.parquet", missing="drop"), frame.dropna()
    streamed = sf.ConfounderBalancer(tol=1e-9).fit(stream, treatment)
    direct = sf.ConfounderBalancer(tol=1e-9).fit(whole.drop(columns=treatment), whole[treatment])
    assert_close(streamed.weights_, np.insert(direct.weights_, 5, 0), 1e-7)
    assert_close(streamed.weigh(stream, treatment), streamed.weights_, 1e-9)
    assert streamed.effect(frame["c"]) == pytest.approx(direct.effect(whole["c"]), abs=1e-6)


def test_new_rows_with_missing_values_and_unknown_levels():
    frame = table(2000)
    weigher, new = sf.Decorrelator().fit(frame), frame[:3].copy()
    new.loc[0, "a"], new.loc[1, "site"] = np.nan, "new"
    with pytest.warns(UserWarning, match="such as 'new'"):
        weights = weigher.weigh(sf.Stream(new, missing="fill"))
        assert_close(weights, weigher.weigh(new.fillna({"a": frame["a"].mean()})), 1e-9)
    with pytest.raises(ValueError, match="The fitted Decorrelator names 'b'"):
        weigher.weigh(sf.Stream(frame.drop(columns="b")))


def test_pandas_indices_and_categories_in_parquet(tmp_path):
    frame = table(300).assign(site=pd.Categorical([10, 30, 20] * 100))
    frame.set_index(pd.Index(np.arange(300) ** 2, name="cust")).to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "other.csv")
    with pytest.warns(UserWarning, match=r"other\.csv': of another kind"):
        weights = sf.Decorrelator().fit(tmp_path).weights_
    assert_close(weights, sf.Decorrelator().fit(frame).weights_, 1e-9)


def test_bad_sources(tmp_path):
    frame = table(50)
    (tmp_path / "cut.parquet").write_bytes(frame.to_parquet()[:-30])
    np.save(tmp_path / "vector.npy", np.ones(5))
    for source, options, message in [
        (tmp_path / "cut.parquet", {}, "Cannot read .*cut.parquet"),
        (tmp_path / "vector.npy", {}, "must be a matrix"),
        ([frame, frame.drop(columns="a")], {}, "'a' is in one only"),
        (iter([]), {}, "no rows"),
        (iter([(1, 2)]), {}, "Batch 0 is a tuple"),
        (frame, {"sample_weight": np.ones(50)}, "must be a column's name"),
        (frame, {"sample_weight": "a"}, "'a' is negative in data row"),
        (frame.assign(w=0), {"sample_weight": "w"}, "zero in every row"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.Decorrelator().fit(sf.Stream(source), **options)
    with pytest.raises(ValueError, match="Only a weigher reads files"):
        sf.DWRRegressor().fit(sf.Stream(frame), frame["a"])


def test_a_second_fit_reuses_the_rows_only_if_it_asks_for_the_same(tmp_path):
    frame = table(500)
    frame.loc[::10, "a"] = None
    frame.to_parquet(tmp_path / "t.parquet")
    stream = sf.Stream(tmp_path / "t.parquet")
    for missing in "drop", "fill":
        weigher = sf.Decorrelator(missing=missing, **TIGHT)
        assert_close(weigher.fit(stream).weights_, weigher.fit(frame).weights_, 1e-7)
    (tmp_path / "t.parquet").unlink()
    assert_close(weigher.fit(stream).weights_, weigher.fit(frame).weights_, 1e-7)


def test_weighing_leaves_the_stream_as_it_was(tmp_path):
    frame = table(300)
    frame.loc[3, "a"] = -999
    frame.to_csv(tmp_path / "t.csv", index=False)
    stream, expected = sf.Stream(tmp_path / "t.csv"), sf.Decorrelator().fit(frame).weights_
    other = sf.Decorrelator(missing="drop")
    other.fit(sf.Stream(tmp_path / "t.csv", na_values="-999", exclude="b"))
    assert other.weigh(stream)[3] == 0
    assert_close(sf.Decorrelator().fit(stream).weights_, expected, 1e-9)
    roles = stream.roles_
    other.weigh(stream)
    assert stream.roles_ == roles and stream.na_values == []


def test_a_flipped_bit_in_parquet_is_found_by_its_checksum(tmp_path):
    path, options = tmp_path / "t.parquet", {"compression": "none", "use_dictionary": False}
    pq.write_table(pa.table(table(400)), path, write_page_checksum=True, **options)
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"Cannot read .*t\.parquet.*checksum"):
        sf.Decorrelator().fit(path)


@pytest.mark.parametrize("notes", [b"{broken", b"[]", b"null", b"{}", b'{"columns": [1]}', b"\xff"])
def test_pandas_metadata_is_not_needed(tmp_path, notes):
    frame = table(300)
    pq.write_table(pa.table(frame).replace_schema_metadata({"pandas": notes}), tmp_path / "t.pq")
    assert_close(
        sf.Decorrelator().fit(tmp_path / "t.pq").weights_,
        sf.Decorrelator().fit(frame).weights_,
        1e-9,
    )


@pytest.mark.parametrize(
    ("numbers", "labels"),
    [
        (pa.decimal128(9, 2), pa.large_string()),
        (pa.decimal256(40, 2), pa.dictionary(pa.int8(), pa.string())),
        pytest.param(
            pa.float16(),
            pa.string_view(),
            marks=pytest.mark.skipif(pa.__version__ < "21", reason="it cannot write the file"),
        ),
        (pa.float32(), pa.string()),
    ],
    ids=str,
)
def test_other_writers_types(tmp_path, numbers, labels):
    frame = table(300).assign(a=lambda f: (4 * f["a"]).round() / 4)
    a = pa.array(frame["a"]).cast(numbers)
    site = pa.array(frame["site"].tolist()).cast(labels)
    typed = pa.table(frame).set_column(0, "a", a).set_column(3, "site", site)
    pq.write_table(typed, tmp_path / "t.parquet")
    expected = sf.Decorrelator().fit(frame).weights_
    assert_reads(tmp_path / "t.parquet", frame)
    for source in (typed, tmp_path / "t.parquet"):
        assert_close(sf.Decorrelator().fit(source).weights_, expected, 1e-9)


def test_nothing_is_written_unless_the_block_succeeds(tmp_path):
    stream = sf.Stream(table(50))
    for weights, message in [(np.ones(49), "49 weights"), (np.full(50, np.nan), "NaN in row 0")]:
        with pytest.raises(ValueError, match=message), stream.writing(tmp_path / "o.csv") as write:
            write(weights)
    with pytest.raises(KeyError), stream.writing(tmp_path / "o.csv") as write:
        write(np.ones(50))
        raise KeyError
    assert not list(tmp_path.iterdir())
