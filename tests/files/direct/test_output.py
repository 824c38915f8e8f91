"""Writing rows with their weights, and the summary of that."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import stablefit as sf
from files.direct.sources import on_ranks, refused, source_of
from stablefit._io import output, summary, write
from stablefit._io.loader import Loader
from stablefit._io.options import Options
from stablefit._io.summary import Summary
from stablefit.exceptions import OutputWarning

TABLE = pa.table({"k": ["p", "q", "r"], "w": [2, 3, 5]})


def written(path, *tables, escape=False):
    file, batches = io.BytesIO(), [pa.record_batch(table) for table in tables]
    write.writer_for(path, escape)(file, batches[0].schema, batches)
    return file.getvalue()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("t.csv", b'a,b\n"x,y",1\nx\ty,\n"""q""",3\n"l\nm",4\n'),
        ("T.TSV", b'a\tb\nx,y\t1\n"x\ty"\t\n"""q"""\t3\n"l\nm"\t4\n'),
    ],
)
def test_text_is_quoted_only_where_it_must_be(path, expected):
    table = {"a": ["x,y", "x\ty", '"q"', "l\nm"], "b": [1, None, 3, 4]}
    assert written(path, table) == expected
    packed = written(f"{path}.gz", table)
    assert gzip.decompress(packed) == expected
    assert packed[4:8] == bytes(4)  # no time stamp, so that equal rows give equal files


def test_an_unknown_extension_is_refused():
    with refused(
        "The output must end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .npy; got t.npy.gz."
    ):
        write.writer_for("t.npy.gz", False)


@pytest.mark.filterwarnings("error")
def test_formulas_are_escaped_but_numbers_are_not():
    table = {"n": [-1, -2, -3], "s": ["-1", "-2", "-3"], "=f": ["=A1", "-5", "@x"]}
    assert written("t.csv", table, escape=True) == b"n,s,'=f\n-1,-1,'=A1\n-2,-2,-5\n-3,-3,'@x\n"


@pytest.mark.parametrize("row", [0, 1])
def test_only_the_first_formula_is_warned_of(row):
    table = {"a": ["ok"] * row + ["=" + "x" * 50, "+y"]}
    with pytest.warns(OutputWarning) as caught:
        assert b"'" not in written("t.csv", table, table)
    assert [str(each.message) for each in caught] == [
        f"Column 'a' of t.csv has '={'x' * 39}', which a spreadsheet would run as a formula. To "
        "keep such cells as text, use escape_formulas=True."
    ]


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(2), pa.struct([("n" * 70, pa.int8())])])
def test_only_text_refuses_bytes_and_nested_values(kind):
    schema = pa.schema([("ok", pa.string()), ("a", kind)])
    write.check_writable(write.write_parquet, schema)
    write.check_writable(write.write_npy, schema)
    with refused(
        f"Column 'a' has type {str(kind)[:60]}, which text cannot hold. Write Parquet, or the "
        "weights only."
    ):
        write.check_writable(write.writer_for("t.csv", False), schema)


def test_only_parquet_refuses_an_empty_struct():
    schema = pa.schema([("a", pa.struct([]))])
    write.check_writable(write.write_npy, schema)
    with pytest.raises(ValueError, match=r"^Column 'a' cannot go in Parquet: "):
        write.check_writable(write.write_parquet, schema)


@pytest.mark.parametrize(
    ("sizes", "groups"), [([3, 1, 3, 1], [4, 4]), ([5, 2, 1, 2, 1], [5, 5, 1]), ([1], [1])]
)
def test_small_batches_are_joined_into_row_groups(monkeypatch, sizes, groups):
    monkeypatch.setattr(write, "batch_rows", lambda n_columns: 4)
    data = written("t.pq", *({"n": [1] * size, "x": [0.5] * size} for size in sizes))
    metadata = parquet.read_metadata(pa.BufferReader(data))
    assert [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)] == groups
    assert [metadata.row_group(0).column(j).has_dictionary_page for j in (0, 1)] == [True, False]


def test_npy_holds_the_last_column_of_all_batches():
    data = written("t.npy", {"a": [7, 7], "b": [8, 8], "w": [1, 2]}, {"a": [7], "b": [8], "w": [3]})
    assert np.load(io.BytesIO(data)).tolist() == [1, 2, 3]


def write_out(path, weights, data=(TABLE[:2], TABLE[2:]), **options):
    with sf.Stream(data).writing(path, **options) as write_rows:
        return write_rows(weights)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "k,w,weight p,2,0.5 q,3,4 r,5,3"),
        ({"weight_name": "row", "sample_weight": "w"}, "k,w,row p,2,1 q,3,12 r,5,15"),
        ({"weights_only": True}, "row,weight 0,0.5 1,4 2,3"),
        ({"weights_only": True, "id": "k", "weight_name": "w"}, "k,w p,0.5 q,4 r,3"),
    ],
)
def test_the_columns_that_are_written(tmp_path, options, expected):
    write_out(tmp_path / "o.csv", [0.5, 4, 3], **options)
    assert (tmp_path / "o.csv").read_text().split() == expected.split()


@pytest.mark.parametrize(("name", "alone"), [(" ", False), ("k", False), ("row", True)])
def test_the_new_column_needs_a_free_name(tmp_path, name, alone):
    message = f"The output cannot take a new column {name!r}. Choose another name with weight_name."
    with refused(message):
        write_out(tmp_path / "o.csv", [1, 1, 1], weight_name=name, weights_only=alone)


@pytest.mark.parametrize("count", [1, 2, 4, 1000])
def test_a_wrong_number_of_weights_leaves_no_file(tmp_path, count):
    with pytest.raises(ValueError, match=f"^There are {count:,} weights, and another number of"):
        write_out(tmp_path / "o.csv", np.ones(count))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("shape", [(), (3, 1)])
def test_weights_must_be_a_vector(tmp_path, shape):
    with refused(f"weights must be a vector; got shape {shape}."):
        write_out(tmp_path / "o.csv", np.ones(shape))


@pytest.mark.parametrize(("alone", "expected"), [(False, [4, None, 9]), (True, ["4", "", "9"])])
def test_text_becomes_numbers_in_parquet_unless_it_is_the_id(tmp_path, alone, expected):
    (tmp_path / "t.csv").write_text("a,b\n4,1\n,2\n9,7\n")
    write_out(tmp_path / "o.pq", [1, 1, 1], tmp_path / "t.csv", weights_only=alone, id="a")
    assert parquet.read_table(tmp_path / "o.pq")["a"].to_pylist() == expected


@pytest.mark.parametrize("alone", [False, True])
def test_metadata_goes_with_the_whole_table(tmp_path, alone):
    parquet.write_table(TABLE.replace_schema_metadata({"unit": "kg"}), tmp_path / "t.pq")
    write_out(tmp_path / "o.pq", [1, 1, 1], tmp_path / "t.pq", weights_only=alone)
    assert (b"unit" in (parquet.read_schema(tmp_path / "o.pq").metadata or {})) != alone


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("o.csv", {"o.csv": "0,1 1,1 2,1 3,2 4,2 5,2"}),
        ("o{rank}.csv", {"o0.csv": "0,1 1,1 2,1", "o1.csv": "3,2 4,2 5,2"}),
    ],
)
def test_row_numbers_run_on_over_blocks_and_ranks(tmp_path, monkeypatch, name, expected):
    def work(comm):
        source = source_of([TABLE], comm)
        file = output.Output(source, tmp_path / name, "weight", True, None, False)
        with file.writing(lambda: Loader(source, Options()), None) as write_rows:
            result = write_rows(np.full(3, comm.rank + 1))
        return result.n_rows, result.mean, result.sample.tolist()

    monkeypatch.setattr(output, "_BLANK_ROWS", 2)
    assert on_ranks(2, work) == [(6, 1.5, [1, 1, 1, 2, 2, 2])] * 2
    assert {f.name: " ".join(f.read_text().split()[1:]) for f in tmp_path.iterdir()} == expected


def summary_of(weights):
    source = source_of([TABLE])
    return Summary.of(source, Loader(source, Options()).plan, np.array(weights, float), "o.csv")


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 1, 2, 4, 0], (5, 2, 7 / 5, 49 / 105)),
        ([3, -1], (2, 0, 1, 0.2)),
        ([0.5], (1, 0, 0.5, 1)),
        ([0, 0], (2, 2, 0, 0)),
        ([], (0, 0, 0, 0)),
    ],
)
def test_the_statistics_of_the_weights(weights, expected):
    result = summary_of(weights)
    assert (result.n_rows, result.n_zero, result.mean, result.ess) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "stride"), [(9, 1), (10, 2), (19, 2), (35, 4)])
def test_the_sample_is_evenly_spaced(monkeypatch, count, stride):
    monkeypatch.setattr(summary, "_SAMPLE_SIZE", 10)
    assert summary_of(range(count)).sample.tolist() == list(range(0, count, stride))


def printed(roles, n_zero=0):
    return repr(Summary({"Parquet": 1200}, roles, 3000, n_zero, 1, 1, "o.csv", np.ones(1)))


@pytest.mark.parametrize(
    ("n_zero", "note"), [(0, ""), (1000, ", 1,000 of them with a weight of 0")]
)
def test_the_printed_summary(n_zero, note):
    assert printed({"a": "number", "b": "left out: empty"}, n_zero).splitlines() == [
        "Read 1,200 files: Parquet",
        f"Wrote 3,000 rows to o.csv{note}",
        "",
        "Column  used as",
        "a       number",
        "b       left out: empty",
    ]


@pytest.mark.parametrize(
    ("n_first", "n_columns", "expected"),
    [
        (5, 60, [f"c{j}" for j in range(60)]),
        (4, 61, ["c0", "c1", "c2", "c3", "c4 ... c60 (57 columns)"]),
        (5, 70, ["c0 ... c4 (5 columns)", "c5 ... c69 (65 columns)"]),
    ],
)
def test_long_runs_of_a_wide_table_are_shortened(n_first, n_columns, expected):
    roles = {f"c{j}": "a" if j < n_first else "b" for j in range(n_columns)}
    assert [line[:-1].strip() for line in printed(roles).splitlines()[4:]] == expected
