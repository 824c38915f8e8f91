"""Stores that deny, fail and repeat their secrets; and Delta tables that are damaged or cloned."""

import io
import json
import os
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import fsspec
import numpy as np
import pytest
from deltalake import DeltaTable, write_deltalake
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

import stablefit as sf
from files.direct.sources import rows_of, source_of
from stablefit._cli import main
from stablefit._utils.atomic import atomic_write
from support import regional, weights_of

TABLE = regional(90)
ROOT = "store://me:hunter2@host"


class Store(fsspec.AbstractFileSystem):
    """The working folder as a host. It empties a file on opening it, as FTP and SFTP do."""

    protocol, cachable, root_marker = "store", False, "/"
    denied, room, broken = None, None, None

    @classmethod
    def _strip_protocol(cls, path):
        return path.rpartition("@host")[2].partition("?")[0].rstrip("/")

    def _check(self, path):
        if self.broken:
            raise self.broken from RuntimeError("the password was hunter2")
        if self.denied and self.denied in path:
            raise PermissionError(f"me:hunter2 may not see {path}")

    def info(self, path, **_):
        self._check(os.path.dirname(path))
        return LocalFileSystem().info(f".{path}") | {"name": path}

    def ls(self, path, detail=True, **_):
        self._check(path)
        return [self.info(f"{path}/{name}") for name in os.listdir(f".{path}")]

    def _open(self, path, mode="rb", **_):
        self._check(path)
        file = (Upload if "w" in mode else io.FileIO)(f".{path}", mode)
        file.size = os.path.getsize(f".{path}")
        return file

    def mkdirs(self, path, exist_ok=False):
        os.makedirs(f".{path}", exist_ok=True)

    def mv(self, path1, path2, **_):
        os.replace(f".{path1}", f".{path2}")

    def rm_file(self, path):
        os.remove(f".{path}")


class Upload(io.FileIO):
    def write(self, data):
        count = super().write(data[: Store.room])
        if count < len(data):
            raise ConnectionResetError(f"lost {ROOT}")
        return count


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    fsspec.register_implementation("store", Store, clobber=True)
    monkeypatch.chdir(tmp_path)
    for key in (1, 2):
        os.makedirs(f"t/k={key}")
        parquet.write_table(TABLE, f"t/k={key}/0.parquet")
    os.mkdir("out")


def assert_no_secret(error):
    assert error.__cause__ is error.__context__ is None
    assert "hunter2" not in repr(error) + str(error)


def test_a_partition_that_cannot_be_listed_is_an_error(monkeypatch):
    monkeypatch.setattr(Store, "denied", "k=2")
    with pytest.raises(PermissionError, match=r"list store://\*\*\*@host/t/k=2: access was denied"):
        weights_of(f"{ROOT}/t")


@pytest.mark.parametrize(
    "option",
    ["-o out/o.csv", "-o out/o.parquet", "-o out/o.npy", "--report out/r.json", "--save out/w.sf"],
)
def test_a_failed_upload_leaves_the_older_output(monkeypatch, capsys, option):
    flag, name = option.split()
    Path(name).write_text("older")
    monkeypatch.setattr(Store, "room", 1000)
    command = ["reweight", "t", flag, f"{ROOT}/{name}", *([] if flag == "-o" else ["-o", "o.npy"])]
    assert main(command) == 1
    assert f"Cannot write store://***@host/{name}: lost store://***@host" in capsys.readouterr().err
    assert {path: path.read_text() for path in Path("out").iterdir()} == {Path(name): "older"}


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_store_that_cannot_rename_gets_the_older_output_back(monkeypatch, is_lost):
    def mv(*_):
        monkeypatch.setattr(Store, "room", 1000 if is_lost else None)
        raise NotImplementedError

    Path("out/o").write_text("older")
    monkeypatch.setattr(Store, "mv", mv)
    with (
        pytest.raises(OSError) if is_lost else nullcontext(),
        atomic_write(f"{ROOT}/out/o") as file,
    ):
        file.write(b"n" * 2000)
    assert os.listdir("out") == ["o"]
    assert Path("out/o").read_text() == ("older" if is_lost else "n" * 2000)


def test_no_output_of_the_command_repeats_a_secret(capsys):
    Path("t/_old.parquet").write_text("x")
    url = f"{ROOT}/{{}}?X-Amz-Signature=hunter2".format
    outputs = f"-o {url('out/o.csv')} --report {url('out/r.json')} --report {url('out/r.html')}"
    assert main(f"reweight {url('t')} {outputs} --save {url('out/w.sf')}".split()) == 0
    assert main(f"apply {url('out/w.sf')} {url('t')} -o {url('out/o.npy')} --json".split()) == 0
    for arguments in [
        f"reweight {url('t')} -o {url('t/o.csv')}",
        f"reweight {url('t')} -o {url('o.xlsx')}",
        f"reweight {url('t')} -o o.csv --report {url('r.txt')}",
        f"reweight {url('out/o.csv')} -o {url('out/o.csv')}",
        f"reweight {url('out/w.sf')} -o o.csv",
        f"reweight {url('none.csv')} -o o.csv",
        f"reweight t -o o.csv --method target --target {url('out/r.html')}",
        f"apply {url('out/o.csv')} t -o o.csv",
        "reweight nowhere://me:hunter2@host/t.csv -o o.csv",
    ]:
        assert main(arguments.split()) == 1
    printed = "".join(capsys.readouterr())
    assert "Wrote 180 rows to store://***@host/out/o.csv?***" in printed
    assert "store://***@host/t/_old.parquet?***" in printed and "hunter2" not in printed
    assert sorted(os.listdir("out")) == ["o.csv", "o.npy", "r.html", "r.json", "w.sf"]
    assert not any(b"hunter2" in path.read_bytes() for path in Path("out").iterdir())


@pytest.mark.parametrize("kind", [ValueError, KeyError, OSError, FileNotFoundError])
def test_a_clients_error_repeats_no_secret(monkeypatch, kind):
    weigher = sf.Decorrelator().fit(TABLE)
    monkeypatch.setitem(fsspec.config.conf, "store", {"client": {"secret": "hunter2b"}})
    monkeypatch.setattr(Store, "broken", kind("no login for hunter2 or hunter2b"))
    for action in (weights_of, sf.load, weigher.save):
        with pytest.raises((OSError, ValueError), match=r"store://\*\*\*@host/w") as caught:
            action(f"{ROOT}/w")
        assert_no_secret(caught.value)


class Answering(BaseHTTPRequestHandler):
    """Answers with the status that the path starts with."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(int(self.path.split("/")[1]))

    do_HEAD = do_POST = do_GET


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (401, PermissionError, "access was denied"),
        (403, PermissionError, "access was denied"),
        (404, FileNotFoundError, "does not exist"),
        (503, OSError, "503"),
    ],
)
def test_a_web_servers_answer_is_told_as_it_is(capsys, status, kind, message):
    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as web:
        Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/{status}/t.json?token=hunter2"
        for action in (weights_of, sf.load):
            with pytest.raises(kind, match=rf"t\.json\?\*\*\*: .*{message}") as caught:
                action(url)
            assert type(caught.value) is kind
            assert_no_secret(caught.value)
        assert main(f"reweight t -o o.npy --method target --target {url}".split()) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
        web.shutdown()


def test_a_denied_output_says_so(monkeypatch):
    monkeypatch.setattr(Store, "denied", "out")
    with pytest.raises(PermissionError, match=r"Cannot write .*w\.sf: access was denied"):
        sf.Decorrelator().fit(TABLE).save(f"{ROOT}/out/w.sf")


def test_a_file_at_a_url_that_changes():
    weights = weights_of(stream := sf.Stream(f"{ROOT}/t"))
    parquet.write_table(TABLE[::-1], "t/k=2/0.parquet")
    with pytest.raises(ValueError, match="input has changed"), stream.writing("o.npy") as write:
        write(weights)


def test_a_delta_table_is_written_at_the_version_that_was_fitted():
    write_deltalake("d", TABLE)
    weights = weights_of(stream := sf.Stream("d"))
    write_deltalake("d", TABLE[::-1], mode="overwrite")
    with stream.writing("o.parquet") as write:
        write(weights)
    assert parquet.read_table("o.parquet")["a"].equals(TABLE["a"])
    with pytest.raises(ValueError, match="input has changed"), stream.writing("o.npy") as write:
        write(weights)


FEATURES = [{}, {"delta.enableDeletionVectors": "true"}]  # the second makes deltalake scan


def edit_log(table, copy, change):
    """Write a table's first commit to `copy`, with `change` applied to each added file."""
    log = next(Path(table, "_delta_log").glob("*.json"))
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        if "add" in action:
            action["add"] |= change(action["add"])
    Path(copy, "_delta_log").mkdir(parents=True, exist_ok=True)
    Path(copy, "_delta_log", log.name).write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("prefix", ["file://", "file:", ""])
def test_a_shallow_clone_is_read(tmp_path, prefix, features):
    write_deltalake("my sales", TABLE, partition_by="region", configuration=features)
    origin = prefix + quote(f"{tmp_path}/my sales")
    edit_log("my sales", "clone", lambda add: {"path": f"{origin}/{add['path']}"})
    for table in ("clone", DeltaTable("clone")):
        source = source_of(table)
        rows = dict(zip(rows_of(source, "a"), rows_of(source, "region"), strict=True))
        assert rows == dict(zip(TABLE["a"].to_pylist(), TABLE["region"].to_pylist(), strict=True))


@pytest.mark.parametrize("features", FEATURES)
def test_a_flipped_bit_is_refused_in_a_delta_table_and_at_a_url(features):
    write_deltalake("d", TABLE, configuration=features)
    path, options = (
        next(Path("d").glob("*.parquet")),
        {"compression": "none", "use_dictionary": False},
    )
    parquet.write_table(TABLE, path, write_page_checksum=True, **options)
    edit_log("d", "d", lambda add: {"size": path.stat().st_size})
    assert np.array_equal(weights_of("d"), weights_of(TABLE))
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    for damaged in (path, Path("t/k=1/0.parquet")):
        damaged.write_bytes(content)
    for source in ("d", DeltaTable("d"), f"{ROOT}/t"):
        with pytest.raises((ValueError, OSError), match="checksum"):
            weights_of(source)
