"""Weights are written only beside the rows that they were computed for, and never damaged ones."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset, fs, parquet

import stablefit as sf
from stablefit._io import fingerprint, write
from support import correlated, weights_of

FRAME = pd.DataFrame(correlated(60, 3), columns=list("abc"))
SAVERS = {
    "t.parquet": lambda frame, path: frame.to_parquet(path, index=False, compression=None),
    "t.arrow": lambda frame, path: pl.DataFrame(frame.to_dict("list")).write_ipc(path),
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.npy": lambda frame, path: np.save(path, np.ascontiguousarray(frame)),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(source):
    stream = sf.Stream(source)
    return stream, sf.Decorrelator().fit(stream).weights_


def assert_refused(stream, weights, how, output="o.csv"):
    message = f"The input has changed since it was first read: .*{how}"
    with pytest.raises(ValueError, match=message), stream.writing(output) as write_rows:
        write_rows(weights)
    assert not os.path.exists(output)


def replace_unseen(name, frame):
    """With the same size and the same time of modification."""
    before = os.stat(name)
    SAVERS[os.path.basename(name)](frame, name)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(name).st_size == before.st_size


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_whose_rows_were_reversed(name):
    SAVERS[name](FRAME, name)
    stream, weights = fitted(name)
    replace_unseen(name, FRAME[::-1])
    for output in ("o.csv", "o.parquet", "o.npy"):
        assert_refused(stream, weights, f"{name} is not as it was", output)
    SAVERS[name](FRAME, name)
    with stream.writing("o.npy") as write_rows:
        write_rows(weights)
    assert np.array_equal(np.load("o.npy"), weights)


def test_a_large_file_that_changed_only_in_its_middle(monkeypatch):
    monkeypatch.setattr(fingerprint, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(fingerprint, "_END_BYTES", 200)
    SAVERS["t.npy"](FRAME, "t.npy")
    stream, weights = fitted("t.npy")
    changed_at = os.stat("t.npy").st_ctime_ns
    while os.stat("t.npy").st_ctime_ns == changed_at:  # a file system's clock moves in ticks
        replace_unseen("t.npy", FRAME.iloc[np.r_[:30, 31, 30, 32:60]])
    assert_refused(stream, weights, "is not as it was", "o.npy")


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (lambda: FRAME.to_parquet("t/2.parquet"), "t/2.parquet is new"),
        (lambda: os.remove("t/1.parquet"), "t/1.parquet is gone"),
        (lambda: os.rename("t/0.parquet", "t/9.parquet"), "t/0.parquet is gone"),
        (lambda: os.rename("t", "u"), "t does not exist"),
    ],
)
def test_a_folder_whose_files_changed(change, how):
    os.mkdir("t")
    FRAME[:30].to_parquet("t/0.parquet", index=False)
    FRAME[30:].to_parquet("t/1.parquet", index=False)
    stream, weights = fitted("t")
    change()
    assert_refused(stream, weights, how)


def test_a_file_that_changes_while_its_rows_are_written(monkeypatch):
    def write_parquet(*arguments, real=write.write_parquet):
        replace_unseen("t.arrow", FRAME[::-1])
        real(*arguments)

    SAVERS["t.arrow"](FRAME, "t.arrow")
    monkeypatch.setattr(write, "write_parquet", write_parquet)
    assert_refused(*fitted("t.arrow"), "is not as it was", "o.parquet")


def test_a_parquet_file_that_grew_is_not_weighed_in_part():
    FRAME.to_parquet("t.parquet")
    weigher = sf.Decorrelator().fit(stream := sf.Stream("t.parquet"))
    pd.concat([FRAME, FRAME]).to_parquet("t.parquet", row_group_size=60, index=False)
    with pytest.raises(ValueError, match=r"t\.parquet has changed"):
        weigher.weigh(stream)


@pytest.mark.parametrize(
    "store", [fs.LocalFileSystem, lambda: fs.SubTreeFileSystem(os.getcwd(), fs.LocalFileSystem())]
)
def test_a_dataset_whose_file_changed(store):
    SAVERS["t.parquet"](FRAME, "t.parquet")
    stream, weights = fitted(dataset.dataset("t.parquet", filesystem=store()))
    replace_unseen("t.parquet", FRAME[::-1])
    assert_refused(stream, weights, "is not as it was", "o.npy")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda X: X,
        lambda X: [X[:30], X[30:]],
        lambda X: pd.DataFrame(X, columns=list("abc"), copy=False),
        lambda X: dataset.dataset(pa.table(list(X.T), names=list("abc"))),
    ],
    ids=["array", "arrays", "frame", "dataset"],
)
def test_rows_in_memory_that_changed(wrap):
    X = np.array(FRAME, order="F")
    stream, weights = fitted(wrap(X))
    X[[3, 4]] = X[[4, 3]]
    assert_refused(stream, weights, "is not as it was")


def test_a_frame_may_gain_a_column_but_not_change_a_label():
    frame = FRAME.assign(site=["p", "q"] * 30)
    stream, frame["w"] = fitted(frame)
    with stream.writing("o.npy") as write_rows:
        assert write_rows(frame["w"]).n_rows == 60
    frame.loc[0, "site"] = "q"
    assert_refused(stream, frame["w"], "column 'site' of the table is not as it was")


@pytest.mark.parametrize(
    "source",
    [
        lambda: "t/0.parquet",
        lambda: "t",
        lambda: dataset.dataset("t"),
        lambda: dataset.dataset("t").filter(dataset.field("a") > -9),
        lambda: dataset.dataset([dataset.dataset("t")]),
        lambda: dataset.dataset("t").scanner(),
    ],
    ids=["file", "folder", "dataset", "filtered", "union", "scanner"],
)
def test_a_flipped_bit_is_refused_from_every_source(tmp_path, source):
    os.mkdir("t")
    path, options = tmp_path / "t/0.parquet", {"compression": "none", "use_dictionary": False}
    parquet.write_table(pa.table(FRAME), path, write_page_checksum=True, **options)
    assert len(weights_of(source())) == 60
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        weights_of(source())
