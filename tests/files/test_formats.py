"""Every format, folder and lazy table gives the values and weights of the same table in memory."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, orc

import stablefit as sf
from files.encoded import assert_reads
from stablefit._cli import main
from support import assert_close, regional, weights_of

TABLE = regional()
EXPECTED = weights_of(TABLE)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 100)


def write_ipc(table, path):
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, 100)


def write_csv(table, path):
    with pa.output_stream(path) as file:  # compressed as its name says
        csv.write_csv(table, file)


def write_json(table, path):
    with pa.output_stream(path) as file:
        file.write("".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode())


WRITERS = {
    "t.parquet": pq.write_table,
    "t.arrow": write_ipc,
    "t.FEATHER": write_ipc,
    "no_extension": write_ipc,
    "t.arrows": write_stream,
    "t.orc": orc.write_table,
    "t.csv": write_csv,
    "t.csv.zst": write_csv,
    "t.jsonl": write_json,
    "t.json": write_json,
    "t.ndjson.gz": write_json,
    "t.jsonl.zst": write_json,
}


@pytest.mark.parametrize("name", WRITERS)
def test_partitioned_folders_in_every_format(tmp_path, name):
    for region in ("EU", "NA", "US west"):
        folder = tmp_path / "t" / f"region={region.replace(' ', '%20')}"
        folder.mkdir(parents=True)
        rows = TABLE.filter(ds.field("region") == region).drop_columns("region")
        WRITERS[name](rows, str(folder / name))
        WRITERS[name](rows, str(folder / f"._{name}"))
    (tmp_path / "t" / "README.md").write_text("Sales by region.")
    assert_reads(tmp_path / "t", TABLE)
    assert_close(weights_of(tmp_path / "t"), EXPECTED, 1e-7)
    assert main(["reweight", str(tmp_path / "t"), "-o", str(tmp_path / "o.parquet"), "-q"]) == 0
    written = pq.read_table(tmp_path / "o.parquet")
    assert all(written[name].equals(TABLE[name]) for name in ("a", "b", "region"))


def test_a_folder_of_arrays_gains_its_partition_column(tmp_path):
    X = np.column_stack(TABLE.select(["a", "b"]).columns)
    X = np.c_[X, np.arange(len(X)) >= 200]
    for flag, rows in enumerate(np.split(X[:, :2], [200])):
        (tmp_path / f"late={flag}").mkdir()
        np.save(tmp_path / f"late={flag}" / "x.npy", rows)
    assert_reads(tmp_path, X)
    assert_close(weights_of(tmp_path), weights_of(X), 1e-7)


def test_json_lines_whose_keys_and_types_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr("stablefit._io.json_lines._BLOCK_BYTES", 2000)
    frame = TABLE.to_pandas()
    frame.loc[:99, "a"], frame.loc[:149, ["b", "region"]] = frame["a"][:100].round(), None
    rows = [row.dropna().to_dict() for _, row in frame.iterrows()]
    for row in rows[:100]:
        row["a"] = int(row["a"])
    (tmp_path / "t.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "utf-8")
    ours, expected = (weights_of(X, missing="fill") for X in (tmp_path / "t.jsonl", frame))
    assert_close(ours, expected, 1e-7)
    as_the_keys_come = frame[["a", "ok", "b", "region"]]
    assert_reads(tmp_path / "t.jsonl", as_the_keys_come.dropna(), missing="drop")


def test_json_passes_through_as_it_was_written(tmp_path):
    days = np.arange(len(TABLE)) % 9 + 1
    extra = {
        "key": pa.array([2**63 + i for i in range(len(TABLE))], pa.uint64()),
        "seen": [f"2020-01-0{day}T10:00:00+02:00" for day in days],
        "sent": [f"2020-01-0{day}T10:00:00.000Z" for day in days],
    }
    write_json(pa.table(TABLE.to_pydict() | extra), str(tmp_path / "t.jsonl"))
    stream = sf.Stream(tmp_path / "t.jsonl")
    with stream.writing(tmp_path / "o.parquet") as write:
        write(weights_of(stream))
    written = pq.read_table(tmp_path / "o.parquet")
    assert written.select(list(extra)).equals(pa.table(extra))
    assert_close(written["weight"].to_numpy(), EXPECTED, 1e-7)


def test_json_files_that_lack_a_key(tmp_path):
    write_json(TABLE[:100].drop_columns("b"), str(tmp_path / "0.json"))
    write_json(TABLE[100:], str(tmp_path / "1.json"))
    assert_reads(tmp_path, TABLE[100:].select(["a", "ok", "region", "b"]), missing="drop")
    expected = weights_of(TABLE[100:])
    assert_close(weights_of(tmp_path, missing="drop"), np.r_[np.zeros(100), expected], 1e-7)


@pytest.mark.parametrize("output", ["o.csv", "o.parquet"])
def test_what_polars_and_spark_write_passes_through(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    frame = pl.from_arrow(TABLE).with_columns(
        pl.col("region").cast(pl.Categorical), note=pl.lit("x")
    )
    frame.write_ipc("t.arrow")
    last = pa.repeat(datetime(9999, 12, 31), len(TABLE))
    pq.write_table(
        TABLE.append_column("until", last), "t.parquet", flavor="spark", store_schema=False
    )
    for source, name, value in [("t.arrow", "region", "EU"), ("t.parquet", "until", "9999-12-31")]:
        assert main(["reweight", source, "-o", output, "-q"]) == 0
        written = pd.read_csv(output, dtype=str) if output == "o.csv" else pq.read_table(output)
        assert str(written[name][0]).startswith(value)


def test_a_column_that_parquet_cannot_hold(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1.5, "meta": {}}\n' * 5)
    with pytest.raises(ValueError, match="'meta' cannot go in Parquet"):
        sf.Stream(tmp_path / "t.jsonl").writing(tmp_path / "o.parquet")


def test_numbers_that_were_saved_as_strings(tmp_path):
    table = regional(60)
    table = table.set_column(0, "a", [np.r_[3, table["a"][1:]]])
    write_json(table.set_column(0, "a", table["a"].cast("string")), str(tmp_path / "t.jsonl"))
    assert_reads(tmp_path / "t.jsonl", table)
    assert_close(weights_of(tmp_path / "t.jsonl"), weights_of(table), 1e-7)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", b'[{"a": 1}, {"a": 2}]', "t.json must have one JSON object on each line"),
        (
            "t.jsonl",
            b'{"a": 1}\n{"a": "x"}',
            r"Line 2 .*Column\(/a\) changed from number to string",
        ),
        ("t.jsonl", b'{"a": 1}\n\n{"a": 2,}\n{"a": 3}', "Line 3 is"),
        ("t.jsonl", b"\n", "no rows"),
        ("t.json", b'{"a": {"0": 1, "1": 2}}', "lines=True"),
        ("t.csv", b'a,b\n1,"12\\" pipe"\n2,x\n', "as Spark writes it"),
        ("t.arrow", b"ARROW1\0\0abc", "Cannot read .*t.arrow"),
        ("t.orc", b"ORC", "Cannot read .*t.orc"),
        ("t.csv.zst", b"\x28\xb5\x2f\xfdabcdefgh", "Cannot read .*t.csv.zst"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        weights_of(tmp_path / name)


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.to_reader(100).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "make",
    [OnlyAStream, lambda: ds.dataset(TABLE), lambda: pl.from_arrow(TABLE).lazy(), TABLE.to_reader],
    ids=["stream", "dataset", "polars", "reader"],
)
def test_lazy_tables(make):
    assert_reads(make(), TABLE)
    weigher = sf.Decorrelator(tol=1e-9).fit(make())
    assert_close(weigher.weights_, EXPECTED, 1e-7)
    assert_close(weigher.weigh(make()), EXPECTED, 1e-7)


def test_a_dataset_keeps_its_partitions_and_its_filter(tmp_path):
    ds.write_dataset(TABLE, tmp_path, format="ipc", partitioning=["region"])
    found = ds.dataset(tmp_path, format="ipc", partitioning=["region"]).filter(ds.field("a") > 0)
    assert_close(weights_of(found), weights_of(TABLE.filter(ds.field("a") > 0)), 1e-7)
    assert_reads(found, TABLE.filter(ds.field("a") > 0))
    assert_close(weights_of(found.scanner()), weights_of(found), 1e-7)


def test_a_query_that_fails_or_is_empty():
    lazy = pl.from_arrow(TABLE).lazy()
    with pytest.raises(ValueError, match=r"(?s)Cannot read the LazyFrame.*region"):
        weights_of(lazy.with_columns(pl.col("region").cast(pl.Int8)))
    assert sf.Decorrelator().fit(lazy).weigh(lazy.head(0)).shape == (0,)
    with pytest.raises(ValueError, match="2-dimensional"):
        weights_of(pd.Series([1.0, 2.0]))


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        ("metadata/v2.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("delta_0000001_0000001_0000/bucket_00000", "Hive ACID"),
    ],
)
def test_a_table_format_is_never_read_as_loose_files(tmp_path, marker, kind):
    table = tmp_path / "lake" / "sales"
    for path in (table / marker, table / "data" / "day=1" / "0.parquet"):
        path.parent.mkdir(parents=True)
        pq.write_table(TABLE, path)
    inner = [table / "data", table / "data" / "day=1"] if kind in ("Iceberg", "Hudi") else []
    for folder in (table, table.parent, *inner):
        with pytest.raises(ValueError, match=f"{kind} table .*sales, whose"):
            weights_of(folder)


def test_a_folder_named_metadata_is_no_table(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "schema.json").write_text("{}")
    pq.write_table(TABLE, tmp_path / "t.parquet")
    assert_close(weights_of(tmp_path), EXPECTED, 1e-7)
    assert_close(weights_of(f"file://{tmp_path}/t.parquet"), EXPECTED, 1e-7)


@pytest.mark.parametrize(
    ("module", "source", "extra"), [("deltalake", ".", "delta"), ("fsspec", "s3://b/t.csv", "urls")]
)
def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch, module, source, extra):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "00000000000000000000.json").write_text("{}")
    monkeypatch.setattr("stablefit._utils.extras.find_spec", lambda name: name != module or None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        weights_of(source)
