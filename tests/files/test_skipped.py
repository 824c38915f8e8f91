"""Every file under an input is read once, or is skipped and told of."""

import json
import os
import re
import warnings

import pyarrow as pa
import pytest
from pyarrow import parquet

import stablefit as sf
from files.direct.sources import on_ranks, refused, rows_of, source_of
from stablefit._cli import main
from stablefit._io import skipping
from stablefit.exceptions import InputWarning
from support import regional

pytestmark = pytest.mark.filterwarnings("error::stablefit.exceptions.InputWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, *values):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    parquet.write_table(pa.table({"a": values}), path)


def told(data, label, reason):
    with pytest.warns(InputWarning, match=re.escape(f"Skipped {label!r}: {reason}")):
        return source_of(data)


def test_linked_folders_and_files_are_read(tmp_path):
    save("t/site=down/0.parquet", 1)
    save("far/up/0.parquet", 3)
    save("far/one", 2)
    os.symlink(tmp_path / "far/up", "t/site=up")
    os.symlink("../../far/one", "t/site=down/1.parquet")
    source = source_of("t")
    assert (rows_of(source, "a"), rows_of(source, "site")) == ([1, 2, 3], ["down", "down", "up"])
    with pytest.raises(ValueError, match="inside the input folder t/site=up"):
        sf.Stream("t").writing("far/up/o.parquet")


@pytest.mark.parametrize(
    ("destination", "label", "reason"),
    [
        (".", "t/alias/", skipping.LOOP),
        ("..", "t/alias/", skipping.LOOP),
        ("day=2", "t/alias/", skipping.REPEATED),
    ],
)
def test_a_link_that_leads_back_adds_no_rows(destination, label, reason):
    save("t/day=2/0.parquet", 1)
    save("beside/0.parquet", 9)
    os.symlink(destination, "t/alias")
    source = told("t", label, reason)
    assert (rows_of(source, "a"), rows_of(source, "day")) == ([1], [2])


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_with_two_names_is_read_once(tmp_path, link):
    save("t/0.parquet", 1)
    link(tmp_path / "t/0.parquet", "t/1.parquet")
    assert rows_of(told("t", "t/1.parquet", skipping.REPEATED), "a") == [1]


@pytest.mark.parametrize("again", ["t/0.parquet", "./t/../t/0.parquet"])
@pytest.mark.parametrize("first", ["t", "t/0.parquet"])
def test_overlapping_inputs_are_read_once(first, again):
    save("t/0.parquet", 1, 2)
    assert rows_of(told([first, again], again, skipping.REPEATED), "a") == [1, 2]


def test_a_link_that_leads_nowhere_is_an_error():
    save("t/k=1/0.parquet", 1)
    os.symlink("gone", "t/k=2")
    with refused("t/k=2 is a link to gone, which does not exist.", FileNotFoundError):
        source_of("t")
    os.symlink("k=2", "t/gone")
    with pytest.raises(OSError, match="Cannot read t/gone: Too many levels"):
        source_of("t")


def test_a_link_into_a_table_format_is_refused():
    save("lake/eu/0.parquet", 1)
    os.makedirs("lake/.hoodie")
    os.makedirs("t")
    os.symlink("../lake/eu", "t/eu")
    with pytest.raises(ValueError, match="t/eu is part of the Hudi table"):
        source_of("t")


def test_a_partition_that_cannot_be_listed_is_an_error(monkeypatch):
    def scandir(path, real=os.scandir):
        if path == "t/k=2":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    save("t/k=1/0.parquet", 1)
    save("t/k=2/0.parquet", 2)
    monkeypatch.setattr(os, "scandir", scandir)
    with refused("Cannot list t/k=2: access was denied.", PermissionError):
        source_of("t")


def test_a_pipe_in_a_folder_is_not_waited_for():
    save("t/0.parquet", 1)
    os.mkfifo("t/1.parquet")
    assert rows_of(told("t", "t/1.parquet", skipping.SPECIAL), "a") == [1]


def test_a_pattern_is_not_expanded_but_a_name_may_look_like_one():
    save("t[1]/a*.parquet", 1)
    save("t[1]/ab.parquet", 2)
    assert rows_of(source_of("t[1]/a*.parquet"), "a") == [1]
    with pytest.raises(FileNotFoundError, match="Patterns are not expanded"):
        source_of("t[1]/*.parquet")


def test_json_parts_are_read_under_every_ending(tmp_path):
    for number, name in enumerate(["0.jsonl", "1.json", "2.NDJSON", "3.JSON.gz"]):
        with pa.output_stream(tmp_path / name) as file:
            file.write(b'{"a": %d}\n' % number)
    assert rows_of(source_of("."), "a") == [0, 1, 2, 3]
    (tmp_path / "job.json").write_text('{"owner": "me"}\n')
    assert rows_of(told(".", "./job.json", "of another kind"), "a") == [0, 1, 2, 3]


def test_a_partition_may_start_with_an_underscore():
    save("t/_year=2020/0.parquet", 1)
    save("t/_year=2021/0.parquet", 2)
    assert rows_of(source_of("t"), "_year") == [2020, 2021]


def test_a_half_written_file_is_read_only_if_it_is_named():
    save("t/0.parquet", 1)
    save("t/1.parquet._COPYING_", 2)
    assert rows_of(told("t", "t/1.parquet._COPYING_", skipping.UNFINISHED), "a") == [1]
    with pytest.warns(InputWarning, match="half-written file. It is read as it is"):
        assert rows_of(source_of("t/1.parquet._COPYING_"), "a") == [2]


def commit(batch, *names):
    entries = [json.dumps({"path": f"s3a://old/place/{name}", "action": "add"}) for name in names]
    os.makedirs("t/_spark_metadata", exist_ok=True)
    with open(f"t/_spark_metadata/{batch}", "w") as file:
        file.write("\n".join(["v1", *entries]))


def test_only_the_parts_that_spark_committed_are_read():
    for number in range(4):
        save(f"t/k=a%20b/part-{number}.parquet", number)
    commit("8", "k=a%2520b/part-2.parquet")
    commit("9.compact", "k=a%2520b/part-0.parquet", "k=a%2520b/part-1.parquet")
    commit("10", "k=a%2520b/part-3.parquet")
    stray = "t/k=a%20b/part-2.parquet"
    for folder in ("t", "t/k=a%20b"):
        assert rows_of(told(folder, stray, skipping.UNCOMMITTED), "a") == [0, 1, 3]
    with pytest.warns(InputWarning, match="never committed. It is read"):
        source_of(stray)
    commit("11", "k=c/part-7.parquet")
    with pytest.raises(FileNotFoundError, match=r"lists part-7\.parquet, which does not exist"):
        source_of("t")


def test_only_the_first_rank_warns():
    save("t/0.parquet", 1)
    save("t/_1.parquet", 2)
    with pytest.warns(InputWarning) as caught:
        skipped = on_ranks(2, lambda comm: source_of("t", comm).skipped)
    assert len(caught) == 1 and skipped == [[("t/_1.parquet", skipping.HIDDEN)]] * 2


@pytest.mark.parametrize(
    "command", ["reweight t -o o.npy", "apply w.sf t -o o.npy", "diagnose t --target a"]
)
def test_the_command_lists_all_and_warns_of_those_that_may_hold_rows(tmp_path, capsys, command):
    os.mkdir("t")
    for name in ("0.parquet", "1.parquet.tmp"):
        parquet.write_table(regional(60), f"t/{name}")
    (tmp_path / "t/_SUCCESS").touch()
    sf.Decorrelator().fit("t/0.parquet").save("w.sf")
    expected = {"t/1.parquet.tmp": skipping.UNFINISHED, "t/_SUCCESS": skipping.MARKER}
    warnings.simplefilter("always", sf.exceptions.InputWarning)  # pytest restores the filters
    assert main(command.split()) == 0
    printed = capsys.readouterr()
    assert all(f"Skipped {name!r}: {why}" in printed.out for name, why in expected.items())
    assert "1.parquet.tmp" in printed.err and "_SUCCESS" not in printed.err
    assert main([*command.split(), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["skipped_files"] == expected
