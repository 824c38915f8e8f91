"""A source's schema, its passes, and each rank's share of it."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import dataset, feather, parquet

from files.direct.sources import on_ranks, refused, rows_of, source_of
from stablefit._io import lake
from stablefit._io.file import naming
from stablefit._io.tally import Tally


def save(folder, n_files, n_rows):
    """Parquet files that count upwards, with a row group for each row."""
    for i in range(n_files):
        table = pa.table({"a": range(i * n_rows, (i + 1) * n_rows)})
        parquet.write_table(table, folder / f"{i}.parquet", row_group_size=1)


@pytest.mark.parametrize(
    ("n_files", "n_rows", "expected"),
    [
        (3, 1, [[0, 1], [2]]),
        (2, 2, [[0, 1], [2, 3]]),
        (1, 5, [[0, 1], [2, 3], [4]]),
        (2, 4, [[0, 1, 2, 3], [4, 5], [6, 7]]),
    ],
)
def test_ranks_take_consecutive_rows(tmp_path, n_files, n_rows, expected):
    def work(comm):
        source = source_of(tmp_path, comm)
        own = rows_of(source, "a")
        assert (source.n_rows, source.rows_before(len(own))) == (len(own), own[0])
        assert source.is_first_rank == (own[0] == 0)
        assert source.formats() == {"Parquet": n_files}
        assert source.concatenated(np.array(own)).tolist() == list(range(n_files * n_rows))
        return own

    save(tmp_path, n_files, n_rows)
    assert on_ranks(len(expected), work) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("t.jsonl", [[1, 2, 3], [], []]), ("t.npy", [[1], [2], [3]])]
)
def test_a_file_that_cannot_be_split_goes_to_the_first_rank(tmp_path, name, expected):
    (tmp_path / "t.jsonl").write_text('{"x0": 1}\n{"x0": 2}\n{"x0": 3}\n')
    np.save(tmp_path / "t.npy", [[1], [2], [3]])
    assert on_ranks(3, lambda comm: rows_of(source_of(tmp_path / name, comm), "x0")) == expected


def test_each_rank_may_have_its_own_file(tmp_path):
    save(tmp_path, 2, 2)
    pattern = tmp_path / "{rank}.parquet"
    assert on_ranks(2, lambda comm: rows_of(source_of(pattern, comm), "a")) == [[0, 1], [2, 3]]
    with refused("{rank} must be in every input or in none."):
        source_of([pattern, tmp_path / "1.parquet"])
    with pytest.raises(ValueError, match="Every rank must be given the same paths"):
        on_ranks(2, lambda comm: source_of(tmp_path / f"{comm.rank}.parquet", comm))


def test_places_count_the_rows_of_each_file(tmp_path):
    save(tmp_path, 2, 3)
    source = source_of(tmp_path)
    files = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    places = [place for _, place in source.batches(["a"], "")]
    assert places == [(str(file), row, False) for file in files for row in range(3)]
    assert source.paths == [tmp_path, *files]
    assert list(source.batches([], "")) == []


@pytest.mark.parametrize("verbose", [True, False])
def test_only_the_first_rank_shows_progress(capsys, verbose):
    def work(comm):
        source = source_of(np.ones((1500, 1)), comm, verbose=verbose)
        list(source.batches(["x0"], f"Rank {comm.rank}"))

    on_ranks(2, work)
    shown = capsys.readouterr().err
    assert ("Rank 0: 1.50k rows" in shown, "Rank 1" in shown) == (verbose, False)


def test_only_one_aligned_array_of_floats_is_used_in_place(tmp_path):
    for dtype in ("f4", "f8"):
        X = np.ones((3, 2), dtype)
        assert np.shares_memory(source_of(X).matrix, X)
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X)
    unaligned = np.zeros(49, "u1")[1:].view("f8").reshape(3, 2)
    for data in (X.astype(int), X.astype("f2"), unaligned, [X], tmp_path):
        assert source_of(data).matrix is None
    assert source_of([X]).n_rows is None


@pytest.mark.parametrize(
    ("first", "second", "kind", "untyped", "values"),
    [
        ([1], [0.5], "double", set(), [1, 0.5]),
        ([None], [2], "int64", set(), [None, 2]),
        ([1], ["x"], "string", {"a"}, ["1", "x"]),
        (pa.array(["p"]).dictionary_encode(), ["x"], "string", set(), ["p", "x"]),
    ],
)
def test_batches_are_cast_to_one_type(first, second, kind, untyped, values):
    source = source_of([pa.table({"a": first}), pa.table({"a": [None]}), pa.table({"a": second})])
    assert (str(source.schema.field("a").type), source.untyped) == (kind, untyped)
    assert rows_of(source, "a") == [values[0], None, values[1]]


def test_string_views_become_plain_strings():
    views = pa.array(["p"], pa.string_view())
    coded = pa.DictionaryArray.from_arrays([0], views, ordered=True)
    table = pa.table({"a": views, "b": coded, "c": pa.array(["p"]).dictionary_encode()})
    assert source_of(dataset.dataset(table)).schema.types == [
        pa.large_string(),
        pa.dictionary(pa.int64(), pa.large_string(), ordered=True),
        pa.dictionary(pa.int32(), pa.string()),
    ]


def test_text_is_untyped_but_its_folder_keys_are_not(tmp_path):
    (tmp_path / "k=1").mkdir()
    (tmp_path / "k=1/t.csv").write_text("a,b\n1,2\n3,5\n")
    source = source_of(tmp_path)
    assert (source.names, source.untyped, source.delimiters) == (["a", "b", "k"], {"a", "b"}, {","})
    assert next(source.batches(["k"], ""))[1].is_text


def test_json_files_may_have_different_keys(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"b": 1, "a": 3}\n')
    (tmp_path / "2.jsonl").write_text('{"a": 2, "c": "2024-01-01"}\n')
    source = source_of(tmp_path)
    assert (source.names, source.untyped) == (["b", "a", "c"], {"c"})
    assert rows_of(source, "b") == [1, None]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b", "c", "d"], "{0} and {1} have different columns: 'c' is in one only."),
        (["b"], "{0} and {1} have different columns: 'a' is in one only."),
        (["a", "b", "b"], "{1} has 2 columns named 'b'. Rename them."),
        (["a", "b", "b", "b"], "{1} has 3 columns named 'b'. Rename them."),
    ],
)
def test_files_must_have_the_same_distinct_columns(tmp_path, names, message):
    paths = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    for path, own in zip(paths, [["a", "b"], names], strict=True):
        parquet.write_table(pa.table([[1]] * len(own), names=own), path)
    with refused(message.format(*paths)):
        source_of(paths)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "The input has no rows, or no columns."),
        (np.ones((3, 0)), "The input has no rows, or no columns."),
        (3, "source must be paths, an array or batches; got int."),
    ],
)
def test_what_is_not_a_source(data, message):
    with refused(message):
        source_of(data)


def test_a_workbook_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(b"PK\3\4....")
    with refused(f"{tmp_path}/t is a workbook or a zip file. Save its table as CSV."):
        source_of(tmp_path / "t")


def test_pandas_metadata_marks_the_index_and_categories(tmp_path):
    frame = pd.DataFrame({"i": [5.5, 3.5], "c": pd.Categorical([1, 2]), "b": True, "f": 0.5})
    frame.set_index("i").to_parquet(tmp_path / "t.parquet")
    source = source_of(tmp_path)
    assert (source.indices, source.categories) == (["i"], ["c"])
    assert b"pandas" in source.schema.metadata


@pytest.mark.parametrize("notes", ["{", "{}", json.dumps({"columns": 1})])
def test_broken_pandas_metadata_is_dropped(tmp_path, notes):
    metadata = {"pandas": notes, "author": "me", "unit": "kg"}
    parquet.write_table(pa.table({"a": [1]}, metadata=metadata), tmp_path / "t.parquet")
    source = source_of(tmp_path)
    assert source.schema.metadata == {b"author": b"me", b"unit": b"kg"}
    assert source.indices == source.categories == []


@pytest.mark.parametrize("kind", [pa.ArrowInvalid, OSError, UnicodeError])
def test_errors_in_reading_name_the_file(kind):
    with refused("Cannot read f: bad"), naming("f"):
        raise kind("bad")


@pytest.mark.parametrize(
    "error", [pa.ArrowMemoryError("full"), OSError(28, "full"), pa.ArrowInvalid("Cannot read g")]
)
def test_errors_that_need_no_name_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, naming("f"):
        raise error
    assert caught.value is error


def test_statistics_are_merged_over_all_ranks():
    def work(comm):
        own = {"a": Tally("whole", True, present=10**comm.rank)}
        return source_of(np.ones((1, 1)), comm).merged(own)["a"].present

    assert on_ranks(3, work) == [111] * 3


def test_a_last_row_of_sums_is_refused_only_in_text_of_unknown_extent(tmp_path):
    rows = np.random.default_rng(0).integers(1, 99, (30, 3))
    rows = np.vstack([rows, rows.sum(axis=0)]).astype(float)
    np.savetxt(tmp_path / "t.csv", rows, "%d", ",", header="a,b,c", comments="")
    source_of(rows).check_no_totals(rows)
    source_of(tmp_path / "t.csv", skip_footer=0).check_no_totals(rows)
    source = source_of(tmp_path / "t.csv")
    assert len(rows_of(source, "a")) == 31
    with pytest.raises(ValueError, match="skip_footer"):
        source.check_no_totals(rows)


def test_arrow_files_and_streams_are_read(tmp_path):
    feather.write_feather(pa.table({"a": [1, 2], "b": [0, 0]}), tmp_path / "0.arrow")
    table = pa.table({"b": [0], "a": [3]})
    with pa.ipc.new_stream(str(tmp_path / "1.arrows"), table.schema) as writer:
        writer.write_table(table)
    source = source_of(tmp_path)
    assert (rows_of(source, "a"), source.formats()) == ([1, 2, 3], {"Arrow": 2})


@pytest.mark.parametrize(
    ("piece", "expected"), [((), [0, 1, 2]), ((0, 2), [0, 1]), ((1, 2), [2]), ((1, 3), [1])]
)
def test_a_dataset_is_split_by_its_files(tmp_path, piece, expected):
    save(tmp_path, 3, 1)
    fragment = lake.DatasetFragment(dataset.dataset(tmp_path), "d", "dataset", *piece)
    assert [batch["a"][0].as_py() for batch in fragment.batches(["a"])] == expected


@pytest.mark.parametrize(
    ("raised", "expected", "message"),
    [(RuntimeError, ValueError, "Cannot read the Query: no"), (MemoryError, MemoryError, "no")],
)
def test_an_engines_error_is_explained_unless_memory_ran_out(raised, expected, message):
    class Query:
        def __arrow_c_stream__(self, requested_schema=None):
            raise raised("no")

    with refused(message, expected):
        list(lake.batches_of(Query()))
