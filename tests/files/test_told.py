"""No column is left out or read in a doubtful way in silence, and no header passes for rows."""

import datetime
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stablefit as sf
from files.encoded import assert_reads, matrix_of, table_of
from stablefit._cli import main
from stablefit.exceptions import ColumnWarning, InputWarning
from support import study

pytestmark = pytest.mark.filterwarnings("error::stablefit.exceptions.StablefitWarning")

STUDY = study()
ROWS = np.arange(200)
PLAIN = STUDY[["x", "z"]][:200].round(2)


@pytest.fixture
def saved(tmp_path):
    def saved(frame, form="csv"):
        path = tmp_path / f"t.{form}"
        if form == "lazy":
            return pl.from_pandas(frame).lazy()
        if form == "batches":
            return [frame[:70], frame[70:]]
        if isinstance(frame, str):
            path.write_text(frame, "utf-8")
        elif form == "parquet":
            frame.to_parquet(path)
        elif form == "jsonl":
            frame.to_json(path, orient="records", lines=True, double_precision=15)
        else:
            marks = {"csv": {}, "tsv": {"sep": "\t"}, "txt": {"sep": ";", "decimal": ","}}
            frame.to_csv(path, index=False, **marks[form])
        return path

    return saved


def told(source, **options):
    """The warnings of reading it, and the columns that are used."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        columns = table_of(source, **options).schema.columns
    assert all(each.category is ColumnWarning for each in caught)
    return [str(each.message) for each in caught], columns


def effect(source, **options):
    stream = sf.Stream(source, outcome="y", **options)
    return sf.ConfounderBalancer().fit(stream, "t").estimate("y", X=stream).effect


@pytest.mark.parametrize("name", ["NO", "key", "index", "heat_idx"])
@pytest.mark.parametrize("form", ["parquet", "lazy", "csv", "txt", "jsonl", "batches"])
def test_fractions_are_never_left_out_for_their_name(saved, name, form):
    expected = sf.ConfounderBalancer().fit(STUDY[["x", "z"]], STUDY["t"]).effect(STUDY["y"])
    assert effect(saved(STUDY.rename(columns={"x": name}), form)) == pytest.approx(expected)
    assert expected == pytest.approx(2, abs=0.25)


def test_one_late_fraction_or_a_decimal_type_is_enough(saved):
    late = PLAIN.assign(key=np.r_[ROWS[1:] * 7 % 50, 0.5])
    assert_reads(saved(late, "batches"), late)
    exact = pa.array(PLAIN["x"].map("{:.2f}".format)).cast(pa.decimal128(9, 2))
    assert_reads([pa.table({"id": exact, "z": PLAIN["z"]})], PLAIN)


def test_a_word_among_fractions_is_refused_under_any_name(saved):
    with pytest.raises(ValueError, match="'NO' should hold numbers, but has '<LOD'"):
        table_of(saved(PLAIN.assign(NO=["<LOD", *PLAIN["x"][1:]])))


LEFT_OUT = {
    "user_id": (ROWS * 7 % 50, "by its name"),
    "order_id": (ROWS * 7.0, "by its name"),
    "host_id": ([f"10.0.{i}.1" for i in ROWS], "by its name"),
    "n": (ROWS + 1, "row numbers"),
    "price": (np.linspace(20_000_101, 20_991_231, 200).astype(int), "dates"),
    "created_at": (1_700_000_000 + 977 * ROWS, "dates"),
    "when": ([f"2024-03-{1 + i % 28:02}" for i in ROWS], "dates|free text"),
    "card": (4 * 10**15 + 1013 * ROWS, "identifiers"),
    "remark": ([f"said {i}" for i in ROWS], "free text"),
    "blank": (None, "empty"),
}


@pytest.mark.parametrize("form", ["parquet", "lazy", "csv", "jsonl", "batches"])
def test_each_column_that_is_left_out_is_named_with_its_option(saved, form):
    frame = PLAIN.assign(**{name: values for name, (values, _) in LEFT_OUT.items()})
    frame["when"] = [f"{1900 + i}-03-01" for i in ROWS]
    messages, columns = told(saved(frame, form))
    assert columns == ["x", "z"]
    for name, (_, reasons) in LEFT_OUT.items():
        (message,) = (message for message in messages if repr(name) in message)
        assert any(reason in message for reason in reasons.split("|")) and "exclude" in message
    assert told(saved(frame, form), exclude=list(LEFT_OUT)) == ([], ["x", "z"])
    assert told(saved(frame, form), columns=["x", "price"]) == ([], ["x", "price"])


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ([[1, 2]] * 200, "type list. To use one, convert it"),
        ([{"a": 1}] * 200, "type struct. To use one, convert it"),
        ([b"\xff"] * 200, "type binary. To use one, convert it"),
        ([datetime.date(2024, 1, 2)] * 200, "or name it in categorical"),
        ([datetime.timedelta(2)] * 200, "or name it in categorical"),
    ],
)
def test_a_type_that_cannot_be_used_is_told(tmp_path, values, advice):
    pq.write_table(pa.table({"x": PLAIN["x"], "odd": values}), tmp_path / "t.parquet")
    (message,), columns = told(tmp_path / "t.parquet")
    assert columns == ["x"] and message.startswith("Column 'odd' is") and advice in message


def test_a_frames_index_is_told(saved):
    (message,), _ = told(saved(PLAIN.set_index("z"), "parquet"))
    assert message.startswith("Column 'z' is left out: a data frame's index")


@pytest.mark.parametrize("command", ["reweight -o {}.npy", "diagnose --target z"])
def test_the_command_tells_too(saved, capsys, command):
    path = saved(PLAIN.assign(a_id=3, b_id=4))
    warnings.simplefilter("always", ColumnWarning)
    assert main([*command.format(path).split(), str(path), "-q"]) == 0
    assert capsys.readouterr().err.partition("warning: ")[2] == (
        "Columns 'a_id', 'b_id' are left out: an identifier or a code, by its name. To use one, "
        "name it in --columns or --categorical. To leave a column out with no warning, name it in "
        "--exclude.\n"
    )


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_whole_numbers_as_strings_are_told_and_can_be_asked_for(saved, form):
    amounts = (50_000 + 9000 * STUDY["x"]).round().astype(int)
    path = saved(STUDY.assign(x=amounts.astype(str)), form)
    with pytest.warns(ColumnWarning, match="'x' is left out.* name it in columns"):
        assert effect(path) > 3
    assert_reads(path, STUDY[["z"]].assign(x=amounts), 1e-9, columns=["z", "x"])


@pytest.mark.parametrize(
    ("form", "values", "doubt"),
    [
        ("csv", ["1,3", "2", "1,2"], "'1,3' in data row 1 .* decimal comma, but may be a label"),
        ("tsv", ["3,1", "2", "1,2"], "decimal comma, but may be a label"),
        ("txt", ["1.2", "3.4", "1.3"], "decimal point, but may be a label"),
        ("csv", ["5%", "7", "9%"], "with % and without"),
        ("csv", ["$5", "€7", "9"], r"mixes \$ and €"),
        ("jsonl", [f"{i}.25" for i in range(150)], "holds strings, which are read as numbers"),
        ("jsonl", [str(i) for i in range(18, 60)], "numbers as strings, and each of the 42"),
    ],
)
def test_a_doubtful_reading_is_told(saved, form, values, doubt):
    path = saved(PLAIN.assign(q=np.resize(values, 200)), form)
    with pytest.warns(ColumnWarning, match=f"Column 'q' .*{doubt}"):
        warnings.filterwarnings("ignore", "Column '[xz]'")
        table_of(path)
    messages, columns = told(path, categorical="q")
    assert (messages, columns) == ([], ["x", "z", "q"])


def test_lists_of_choices_are_told_with_no_decimal_point_in_sight(saved):
    frame = pd.DataFrame({"age": 20 + ROWS % 37, "q": np.resize(["1,3", "2", "1,2"], 200)})
    (message,), _ = told(saved(frame))
    assert "'q' has '1,3'" in message and "categorical" in message
    assert matrix_of(saved(frame), columns=["q"])[:3, 0].tolist() == [1.3, 2, 1.2]


def test_a_point_that_may_group_thousands_is_told(saved):
    path = saved("a\tb\n1.234\t5\n999\t7\n2.500\t6\n")
    (message,), _ = told(path)
    assert "'a' has '1.234'" in message and "Set decimal" in message
    assert told(path, decimal=",")[0] == []


@pytest.mark.parametrize(
    ("labels", "word"),
    [(["None", "Mild", "Severe"], "None"), (["NA", "EU", "APAC"], "NA"), (["NA", "a", "b"], None)],
)
def test_a_label_that_is_dropped_as_missing_is_told(saved, labels, word):
    path = saved(PLAIN.assign(q=np.resize(labels, 200)))
    messages, _ = told(path, missing="drop")
    assert [message.split(",")[0] for message in messages] == [f"Column 'q' has {word!r}"][
        : bool(word)
    ]
    for option in ("keep_values", "na_values"):
        assert told(path, missing="drop", **{option: labels[0]})[0] == []


def survey(n_questions=4, above=None):
    answers = np.random.default_rng(0).choice(["Agree", "Neutral", "Disagree"], (400, n_questions))
    names = [f"Q{j}" for j in range(n_questions)]
    texts = [f"How do you feel about topic {j}?" for j in range(n_questions)]
    ids = [json.dumps({"ImportId": f"QID{j}"}) for j in range(n_questions)]
    top = [texts, ids] if above is None else above
    return pd.DataFrame([*top, *answers], columns=names), pd.DataFrame(answers, columns=names)


@pytest.mark.parametrize("form", ["csv", "tsv", "txt"])
@pytest.mark.parametrize(
    ("n_questions", "above"), [(4, None), (1, None), (3, [["Response", "", "Response"]])]
)
def test_rows_that_may_belong_to_the_header_are_told(saved, form, n_questions, above):
    export, answers = survey(n_questions, above)
    path, count = saved(export, form), len(export) - 399
    options = {"missing": "fill", "delimiter": {"csv": ",", "tsv": "\t", "txt": ";"}[form]}
    with pytest.warns(InputWarning, match=f"from line 2, .* set header_rows to {count}\\."):
        assert len(matrix_of(path, **options)) == len(export)
    assert_reads(path, answers, header_rows=count, **options)
    assert len(matrix_of(path, header_rows=1, **options)) == len(export)


@pytest.mark.parametrize("options", [{}, {"header_rows": 3}])
def test_questions_of_several_lines_do_not_hide_the_names(saved, options):
    top = [["How old\nare you?", "How tall?"], ['{"ImportId":"1"}', '{"ImportId":"2"}']]
    path = saved(pd.DataFrame([*top, *PLAIN.values], columns=["x", "z"]))
    assert_reads(path, PLAIN, columns=["x", "z"], **options)


def test_a_header_of_several_rows_starts_at_its_first(saved):
    path = saved("a,b,\nfirst,second,third\n1.5,2,3\n4,5,7\n")
    assert_reads(path, np.array([[1.5, 2], [4, 5]]), header_rows=2, columns=["a", "b"])


def test_a_missing_code_that_may_be_two_numbers_is_told():
    (message,), _ = told([PLAIN], na_values="-999,900")
    assert "'-999,900', which is taken as -999900. If it means -999.9" in message
    assert told([PLAIN], na_values="-999,900", decimal=",")[0] == []


def test_a_rare_answer_in_the_first_row_is_no_header(saved):
    export, _ = survey(above=[["Other", "Agree", "Unsure", "Agree"]])
    assert_reads(saved(export), export)


def test_a_header_can_be_said_to_have_no_units(saved):
    path = saved("a,b\nlow,none\n" + "".join(f"{i % 7},{i % 5}\n" for i in range(30)))
    assert len(matrix_of(path)) == 30
    assert len(matrix_of(path, header_rows=1, categorical=["a", "b"])) == 31


def test_a_header_that_the_parser_cannot_skip_is_an_error(saved, monkeypatch, tmp_path):
    path = saved("A long title " * 9 + "\n" + PLAIN.to_csv(index=False))
    (tmp_path / "only_a_header.csv").write_text("x,z")
    assert_reads([tmp_path / "only_a_header.csv", path], PLAIN)
    monkeypatch.setattr("stablefit._io.text.fragment._BLOCK_BYTES", 64)
    with pytest.raises(ValueError, match=r"Cannot read .*t\.csv.*Could not skip"):
        table_of([tmp_path / "only_a_header.csv", path])
