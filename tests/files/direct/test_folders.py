"""Which files a path stands for, their formats, and the options for reading them."""

import datetime
import os
from collections import Counter

import pytest

from files.direct.sources import refused
from stablefit._io import skipping
from stablefit._io.file import File, named_kind
from stablefit._io.folders import list_files
from stablefit._io.options import Options, as_paths


def files(location):
    return list_files([location]).files


def skipped_under(root):
    return {label.removeprefix(f"{root}/"): why for label, why in list_files([root]).skipped}


@pytest.fixture(params=["local", "memory"])
def folder_of(request, tmp_path):
    """Makes a folder with these files, of which those called "empty" are."""
    if request.param == "memory":
        store = pytest.importorskip("fsspec").filesystem("memory")
        request.addfinalizer(lambda: store.rm(str(tmp_path), recursive=True))

    def folder_of(*names):
        for name in names:
            path, content = tmp_path / name, b"" if "empty" in name else b"a"
            if request.param == "memory":
                store.pipe(str(path), content)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return f"memory://{tmp_path}" if request.param == "memory" else str(tmp_path)

    return folder_of


def test_visible_tables_are_listed_in_natural_order(folder_of):
    others = ["_a.csv", "s/.a.csv", "empty.csv", "s/README", "notes.md", "meta.json"]
    root = folder_of("p10.csv", "p9.csv", "s/p1.tsv", *others)
    expected = [f"{root}/{name}" for name in ("p9.csv", "p10.csv", "s/p1.tsv")]
    assert [file.label for file in files(root)] == expected
    assert [(file.label, file.is_delta) for file in files(expected[0])] == [(expected[0], False)]


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        (skipping.MARKER, "_SUCCESS .t.csv.crc _common_metadata README meta.json k=1_$folder$"),
        (skipping.HIDDEN, "_a.csv s/.a.csv"),
        (skipping.EMPTY, "empty.csv"),
        (skipping.UNFINISHED, "a.csv._COPYING_ a.tmp.csv a.csv.part a.CSV.6eF5b7a1 a.csv~ ~$a.csv"),
        (skipping.UNFINISHED, "part-0.inprogress.5f a.csv.crdownload a.csv.gz.tmp"),
    ],
)
def test_every_other_file_is_skipped_with_its_reason(folder_of, reason, names):
    root = folder_of("t.csv", "temp.csv", "v.csv.old.CSV.GZ", *names.split())
    assert len(files(root)) == 3
    assert skipped_under(root) == dict.fromkeys(names.split(), reason)


def test_a_hidden_or_temporary_folder_is_skipped_whole(folder_of):
    root = folder_of("t.csv", "_temporary/0/a.csv", "run.tmp/a.csv", ".k=1/a.csv")
    assert skipped_under(root) == {
        "_temporary/": skipping.HIDDEN,
        "run.tmp/": skipping.UNFINISHED,
        ".k=1/": skipping.HIDDEN,
    }


def test_files_of_another_kind_are_skipped_unless_they_are_named(folder_of):
    others = ["b.npy", "c.csv", "licenses.csv", "p.csv.bz2", "readme/d.txt", "rows.json"]
    root = folder_of("t.arrow", *others)
    assert [file.label for file in files(root)] == [f"{root}/t.arrow"]
    assert list(skipped_under(root)) == others
    assert all("another kind" in reason for reason in skipped_under(root).values())
    both = list_files([root, f"{root}/c.csv"])
    assert (len(both.files), len(both.skipped)) == (2, len(others) - 1)


def test_a_folder_without_tables_is_refused(folder_of):
    root = folder_of("a.txt")
    with refused(
        f"{root} holds no Parquet, CSV, TSV, Arrow, JSON or .npy file. Skipped '{root}/a.txt': of "
        "no kind that its name or first bytes show."
    ):
        files(root)


@pytest.mark.parametrize(
    ("names", "expected", "untyped"),
    [
        (["0", "__HIVE_DEFAULT_PARTITION__"], [0, None], False),
        (["1", "2.5"], [1, 2.5], False),
        (["false", "true"], [False, True], False),
        (["2020-01-02"], [datetime.date(2020, 1, 2)], False),
        (["2020-01-02 03%3A04%3A05"], [datetime.datetime(2020, 1, 2, 3, 4, 5)], False),
        *[(pair, pair, True) for pair in (["1.0", "2.50"], ["False", "True"], ["1", "9" * 20])],
        *[(["1.1", v], ["1.1", v], False) for v in ("1.10", "2e5", "NaN", "inf", "NA", "x")],
        (["007", "8"], ["007", "8"], False),
    ],
)
def test_folder_values_are_typed_only_if_they_print_as_they_were(
    tmp_path, names, expected, untyped
):
    for name in names:
        (tmp_path / f"k={name}").mkdir()
        (tmp_path / f"k={name}" / "t.csv").write_text("a")
    found = files(str(tmp_path))
    assert Counter(file.constants["k"].as_py() for file in found) == Counter(expected)
    assert ("k" in found[0].untyped) == untyped


def test_folder_names_give_typed_constants(folder_of):
    root = folder_of("n=1/s=a=b%20c/f=1.csv", "n=2/plain/t.csv")
    constants = [{key: v.as_py() for key, v in file.constants.items()} for file in files(root)]
    assert constants == [{"n": 1, "s": "a=b c"}, {"n": 2}]


def test_a_path_must_be_a_file_or_a_folder(tmp_path):
    with refused(f"{tmp_path}/t does not exist.", FileNotFoundError):
        files(f"{tmp_path}/t")
    os.mkfifo(tmp_path / "t")
    with refused(f"{tmp_path}/t is a pipe or a device. Save it to a file first."):
        files(f"{tmp_path}/t")


def test_a_delta_table_is_read_whole_or_with_a_warning(folder_of, tmp_path):
    root = folder_of("t/_delta_log/0.json", "t/k=1/j=2/a.parquet", "t/other/b.parquet")
    problem = "/t, whose files may hold deleted rows. Give that folder."
    assert [file.is_delta for file in files(f"{root}/t")] == [True]
    with refused(f"{root} holds the Delta Lake table {root}{problem}"):
        files(root)
    with refused(f"{root}/t/k=1 is part of the Delta Lake table {root}{problem}"):
        files(f"{root}/t/k=1")
    for part in (f"{root}/t/k=1/j=2/a.parquet", f"{root}/t/other", f"{root}/t/other/b.parquet"):
        listing = list_files([part])
        assert len(listing.files) == 1
        assert listing.doubts == [f"{part} is part of the Delta Lake table {root}{problem}"]


@pytest.mark.parametrize(
    ("kind", "marker", "part"),
    [
        ("Hudi", ".hoodie/a", "americas"),
        ("Hudi", ".hoodie/a", "2020/01"),
        ("Iceberg", "metadata/v1.metadata.json", "data/0110/eu"),
        ("Paimon", "snapshot/snapshot-1", "bucket-0"),
    ],
)
def test_a_plainly_named_partition_is_refused(folder_of, kind, marker, part):
    root = folder_of(f"t/{marker}", f"t/{part}/a.parquet")
    with pytest.raises(ValueError, match=f"{part} is part of the {kind} table {root}/t, whose"):
        files(f"{root}/t/{part}")


@pytest.mark.parametrize(
    ("kind", "marker"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/a")]
)
def test_other_table_formats_are_refused(folder_of, kind, marker):
    root = folder_of(marker, "data/a.parquet")
    with refused(
        f"{root} is the {kind} table {root}, whose files may hold deleted rows. Read it with its "
        "own library and pass the Arrow batches, or use Spark."
    ):
        files(root)
    with pytest.raises(ValueError, match=f"data is part of the {kind} table"):
        files(f"{root}/data")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("t.parquet", b"ARROW1..", "parquet"),
        ("t.csv", b"PAR1....", "parquet"),
        ("t.json", b"\x93NUMPY..", "npy"),
        ("t.jsonl.gz", b"........", "jsonl"),
        ("t.npy", b"a,b\n1,2\n", None),
    ],
)
def test_first_bytes_decide_the_format_before_the_name(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    assert File(str(tmp_path / name)).kind() == kind


def test_a_question_mark_is_an_ordinary_character_in_a_path():
    assert (named_kind("a.csv?b.NPY"), named_kind("a.csv?b")) == ("npy", None)


@pytest.mark.parametrize("name", ["skip_rows", "skip_footer"])
def test_the_range_of_lines_to_skip(name):
    for count in (0, 10_000):
        Options(**{name: count})
    for count in (-1, 10_001, 1.5):
        with pytest.raises((ValueError, TypeError), match=name):
            Options(**{name: count})


@pytest.mark.parametrize("mark", ["", ";;", "é", '"', "\n", 1])
def test_a_delimiter_is_one_plain_character(mark):
    with refused(f"delimiter must be one character; got {mark!r}."):
        Options(delimiter=mark)


@pytest.mark.parametrize("encoding", ["nonsense", "hex", 8])
def test_an_encoding_must_be_one_of_text(encoding):
    with refused(f"encoding is unknown: {encoding!r}."):
        Options(encoding=encoding)


@pytest.mark.parametrize(
    ("data", "paths"), [("a", ["a"]), (("a", "b"), ["a", "b"]), (["a", 1], None), ([], None)]
)
def test_data_is_paths_only_if_every_item_is_one(data, paths):
    assert as_paths(data) == paths
