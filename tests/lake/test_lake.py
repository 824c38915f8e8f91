"""URLs, on fsspec's memory file system and an S3 server on the loopback address; Delta; DuckDB."""

import io
import json
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import boto3
import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from moto.server import ThreadedMotoServer

import stablefit as sf
from files.encoded import assert_reads
from stablefit._cli import main
from support import assert_close, regional, run_python, weights_of

TABLE = regional()
EXPECTED = weights_of(TABLE)


@pytest.fixture(scope="module")
def server():
    running = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    running.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*running.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield
    running.stop()


@pytest.fixture(params=["memory", "s3"])
def root(request, server):
    url = f"{request.param}://b{uuid.uuid4().hex}"
    store, path = fsspec.url_to_fs(url)
    store.mkdir(path)
    return url


def read(url):
    with fsspec.open(url) as file:
        return file.read()


def test_files_and_folders(root):
    frame = TABLE.to_pandas()
    with fsspec.open(f"{root}/t.parquet", "wb") as file:
        pq.write_table(TABLE, file)
    for region, rows in frame.groupby("region"):
        rows.drop(columns="region").to_csv(f"{root}/folder/region={region}/0.csv.gz", index=False)
    frame.to_json(f"{root}/t.jsonl", orient="records", lines=True, double_precision=15)
    for name in ("t.parquet", "folder", "folder/", "t.jsonl"):
        assert_reads(f"{root}/{name}", TABLE, 1e-10)  # the JSON has 15 decimal places
        assert_close(weights_of(f"{root}/{name}"), EXPECTED, 1e-7)
    with fsspec.open(f"{root}/x.npy", "wb") as file:
        np.save(file, X := frame[["a", "b"]].to_numpy())
    assert_reads(f"{root}/x.npy", X)
    assert_close(weights_of(f"{root}/x.npy"), weights_of(X), 1e-7)


def test_the_command_reads_and_writes_urls(root, capsys):
    with fsspec.open(f"{root}/in/t.parquet", "wb") as file:
        pq.write_table(TABLE, file, row_group_size=100)
    evidence = f"--save {root}/w.sf --report {root}/r.json"
    assert main(f"reweight {root}/in -o {root}/o.parquet --tol 1e-9 --json {evidence}".split()) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(read(f"{root}/r.json"))
    assert_close(
        pq.read_table(io.BytesIO(read(f"{root}/o.parquet")))["weight"].to_numpy(), EXPECTED, 1e-7
    )
    assert main(f"apply {root}/w.sf {root}/in -o {root}/o.npy".split()) == 0
    assert_close(np.load(io.BytesIO(before := read(f"{root}/o.npy"))), EXPECTED, 1e-7)

    for arguments, message in [
        (f"{root}/in -o {root}/in/t.parquet", "inside the input folder"),
        (f"{root}/o.parquet -o {root}/o.parquet --weight-name w", "also an input"),
        (f"{root}/none.csv -o {root}/o.npy", "none.csv: it does not exist"),
        (f"{root}/in -o {root}/o.npy --columns nothing", "not a column"),
        (f"nowhere://b/t.csv -o {root}/o.npy", "Cannot open nowhere://b/t.csv"),
    ]:
        assert main(["reweight", *arguments.split()]) == 1
        assert message in capsys.readouterr().err
    assert read(f"{root}/o.npy") == before


def test_files_that_another_client_adds_are_seen(server):
    client = boto3.client("s3")
    client.create_bucket(Bucket="growing")
    for count in (1, 2):
        client.put_object(Bucket="growing", Key=f"t/{count}.csv", Body=b"a,b\n1.5,2\n2.5,0\n4,5\n")
        assert len(weights_of("s3://growing/t", min_ess=1)) == 3 * count


def test_a_plain_web_server(tmp_path):
    TABLE.to_pandas().to_json(
        tmp_path / "t.jsonl", orient="records", lines=True, double_precision=15
    )
    sf.Decorrelator(tol=1e-9).fit(TABLE).save(tmp_path / "w.sf")
    pq.write_table(regional(300_000), tmp_path / "t.parquet")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        assert_close(sf.load(f"{url}/w.sf").weigh(f"{url}/t.jsonl?signed=1"), EXPECTED, 1e-7)
        with pytest.raises((OSError, ValueError), match=r"t\.parquet: its server sends no ranges"):
            weights_of(f"{url}/t.parquet")
        web.shutdown()


def test_a_bucket_that_does_not_exist(server):
    with pytest.raises(OSError, match=r"Cannot write s3://no-bucket/w\.sf"):
        sf.Decorrelator().fit(TABLE).save("s3://no-bucket/w.sf")


def test_iceberg_at_a_url_is_refused(root):
    for name in ("t/metadata/v1.metadata.json", "t/data/0.parquet"):
        with fsspec.open(f"{root}/{name}", "wb") as file:
            pq.write_table(TABLE, file)
    for name in ("t", "t/data"):
        with pytest.raises(ValueError, match="Iceberg table"):
            weights_of(f"{root}/{name}")


def by_row(written, weights):
    """Weights in the order of TABLE, whose column `a` has no ties."""
    return weights[np.argsort(written["a"])][np.argsort(np.argsort(TABLE["a"]))]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_delta_table_gives_its_current_rows(tmp_path, server, place):
    table = str(tmp_path / "my sales")
    if place == "s3":
        fsspec.filesystem("s3").mkdir("delta")
        table = "s3://delta/sales"
    write_deltalake(table, regional(90), partition_by="region")
    write_deltalake(table, TABLE[:200], mode="overwrite")
    write_deltalake(
        table,
        pa.concat_tables([TABLE[200:], regional(3).set_column(0, "a", [[99.0] * 3])]),
        mode="append",
    )
    DeltaTable(table).delete("a = 99")
    current = DeltaTable(table).to_pyarrow_dataset().to_table()
    assert_reads(table, current)
    assert_close(by_row(current, weights_of(table)), EXPECTED, 1e-7)
    assert_close(weights_of(DeltaTable(table)), weights_of(table), 1e-7)
    assert len(weights_of(DeltaTable(table, version=0))) == 90
    assert main(["reweight", table, "-o", str(tmp_path / "o.csv"), "--tol", "1e-9", "-q"]) == 0
    written = pd.read_csv(tmp_path / "o.csv")
    assert_close(by_row(written, written["weight"].to_numpy()), EXPECTED, 1e-7)
    with pytest.raises(ValueError, match="is part of the Delta Lake table"):
        weights_of(f"{table}/region=EU")


def test_delta_features_that_only_a_scan_reads(tmp_path):
    write_deltalake(tmp_path / "t", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    stream = sf.Stream(tmp_path / "t")
    with stream.writing(tmp_path / "o.parquet") as write:
        write(weights_of(stream))
    written = pq.read_table(tmp_path / "o.parquet")
    assert_close(by_row(written, written["weight"].to_numpy()), EXPECTED, 1e-7)


def test_what_is_near_a_delta_table(tmp_path):
    write_deltalake(tmp_path / "t", TABLE)
    with pytest.raises(ValueError, match="holds the Delta Lake table"):
        weights_of(tmp_path)
    with pytest.warns(UserWarning, match="may hold deleted rows"):
        weights_of(next((tmp_path / "t").glob("*.parquet")))
    done = run_python(f"import stablefit as sf; sf.Decorrelator().fit({str(tmp_path / 't')!r})")
    assert (done.returncode, done.stderr) == (0, "")
    next((tmp_path / "t" / "_delta_log").glob("*.json")).write_text("{")
    with pytest.raises(ValueError, match="Cannot read the Delta table"):
        weights_of(tmp_path / "t")


def test_duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    relation = connection.from_arrow(TABLE)
    assert_reads(relation, TABLE)
    weigher = sf.Decorrelator(tol=1e-9).fit(relation)
    assert_close(weigher.weights_, EXPECTED, 1e-7)
    assert_close(weigher.weigh(relation.select("region, ok, b, a")), EXPECTED, 1e-7)
    with pytest.raises(ValueError, match="only a weigher reads"):
        sf.DWRRegressor().fit(relation, TABLE["a"])
