"""Files as people save them give the values of the clean table, or an error with a hint."""

import gzip

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from files.encoded import assert_reads, one_hot
from support import assert_close, correlated

pytestmark = pytest.mark.filterwarnings("ignore::stablefit.exceptions.InputWarning")

X = (correlated(120, 3) * [1000, 1, 10]).round(2)
TOWNS = np.where(X[:, 1] > 0, "Köln", "São Paulo")
FRAME = pd.DataFrame(X, columns=["size", "rate", "größe"]).assign(town=TOWNS)
EXPECTED = sf.Decorrelator().fit(FRAME).weights_


def lines(delimiter=",", number=str, quote=""):
    rows = [[*map(number, row), town] for row, town in zip(X.tolist(), TOWNS, strict=True)]
    return [delimiter.join(f"{quote}{c}{quote}" for c in row) for row in [FRAME.columns, *rows]]


def text(rows):
    return "\n".join(rows) + "\n"


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = lines()
FORMS = {
    "clean": text(CLEAN),
    "BOM": "\ufeff" + text(CLEAN),
    "BOM, no header": "\ufeff" + text(CLEAN[1:]),
    "CRLF": "\r\n".join(CLEAN),
    "CR": "\r".join(["Title", *CLEAN]),
    "Windows-1252": text(CLEAN).encode("cp1252"),
    "UTF-16": text(lines("\t")).encode("utf-16"),
    "UTF-16 without a mark": text(CLEAN).encode("utf-16-be"),
    "UTF-32": text(CLEAN).encode("utf-32"),
    "UTF-16, big-endian": ("\ufeff" + text(CLEAN)).encode("utf-16-be"),
    "spaces before quotes": text(
        [", ".join(FRAME), *(f'{a}, {b}, {c}, "{t}, North"' for a, b, c, t in FRAME.values)]
    ),
    "units": text([CLEAN[0], "kg,cm,s,", *CLEAN[1:]]),
    "units in brackets": text([CLEAN[0], "[kg],(%),m/s,-", "", *CLEAN[1:]]),
    "printed by pandas": FRAME.to_string(index=False),
    "printed with an index": FRAME.to_string(),
    "single spaces": FRAME.to_csv(sep=" ", index=False),
    "a rule under the header": text([CLEAN[0], "-" * 30, *CLEAN[1:]]),
    "a repeated header": text([*CLEAN[:50], *CLEAN[:1], *CLEAN[50:]]),
    "footnotes": text([*CLEAN, "", "Source: our own survey", "* provisional"]),
    "blank rows and a footnote": text([*CLEAN[:5], "", "", *CLEAN[5:], "", "Source: a survey"]),
    "gzip": gzip.compress(text(CLEAN).encode()),
    "decimal commas": text(lines(";", lambda v: str(v).replace(".", ","))),
    "decimal commas, no header": text(lines(";", lambda v: str(v).replace(".", ","))[1:]),
    "quoted decimal commas": text(lines(",", german, '"')),
    "grouped by points": text(lines(";", german)),
    "grouped by commas": text(lines(",", "{:,}".format, '"')),
    "grouped by spaces": text(lines(";", lambda v: german(v).replace(".", "\u00a0"))),
    "money": text(lines("|", lambda v: f"${v:,}" if v >= 0 else f"(${-v:,})")),
    "minus sign and percent": text(lines(",", lambda v: f"{v}%".replace("-", "−"))),
    "exponents and spaces": text(lines(", ", "{:.10E}".format)),
    "blank rows": text(["", *CLEAN[:5], "", ",,,", "  ", *CLEAN[5:], ",,,", ""]),
    "title": text(["Sales, by town", "", *CLEAN]),
    "padded title": text(["Sales 2024,,,", "Rows,120,,", ",,,", *CLEAN]),
    "sep line": text(["sep=;", *lines(";")]),
    "no header": text(CLEAN[1:]),
    "title, no header": text(["Sales", *CLEAN[1:]]),
    "trailing delimiter": text([CLEAN[0], *(row + "," for row in CLEAN[1:])]),
    "row names": text([CLEAN[0], *(f"r{i},{row}" for i, row in enumerate(CLEAN[1:]))]),
}


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.fixture
def fit(saved):
    def fit(content, **options):
        stream = sf.Stream(saved(content), **options)
        return sf.Decorrelator().fit(stream).weights_, stream.roles_

    return fit


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_weights(fit, form):
    weights, roles = fit(FORMS[form])
    assert_close(weights, EXPECTED, 1e-9)
    assert ("größe" in roles) == ("no header" not in form)


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_values(saved, form):
    scale = [0.01, 0.01, 0.01, 1, 1] if "percent" in form else 1
    assert_reads(saved(FORMS[form]), one_hot(FRAME) * scale)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1.234", ".", 1.234),
        ("1.234", ",", 1234),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1,234,567.5", None, 1_234_567.5),
        ("12,34,567.5", None, 1_234_567.5),
        ("1.234.567,5", None, 1_234_567.5),
        ("1 234,5", None, 1234.5),
        ("1'234.5", None, 1234.5),
        (",5", None, 0.5),
        ("1,5e-3", None, 0.0015),
        ("-1,5E+3", None, -1500),
        ("+7", None, 7),
        ("−7", None, -7),
        ("7.5-", None, -7.5),
        ("(7.5)", None, -7.5),
        ("$(1,200.50)", None, -1200.5),
        ("$-3", None, -3),
        ("3,50 €", None, 3.5),
        ("12.5%", None, 0.125),
        ("-12,5 %", None, -0.125),
    ],
)
def test_the_value_of_a_cell(saved, cell, decimal, value):
    path = saved(f"a\tb\n{cell}\t4\n2\t9\n")
    assert_reads(path, np.array([[value, 4], [2, 9]]), decimal=decimal)


@pytest.mark.parametrize(("other", "values"), [("0,5", [1234, 0.5]), ("0.5", [1.234, 0.5])])
def test_another_column_settles_the_decimal_mark(saved, other, values):
    assert_reads(saved(f"a;b\n1.234;{other}\n7;2\n"), np.array([values, [7, 2]]))


def test_true_and_false_are_one_and_zero(saved):
    assert_reads(saved("a,b\nTRUE,1.5\nfalse,2\nTrue,7\n"), np.array([[1, 1.5], [0, 2], [1, 7]]))


def with_cell(value):
    return text([*CLEAN[:8], value + CLEAN[8][CLEAN[8].index(",") :], *CLEAN[9:]])


@pytest.mark.parametrize("spelling", ["", " ", "NA", "n/a", "NaN", "null", "#N/A", "?", "-", "\\N"])
def test_missing_values(fit, saved, spelling):
    with pytest.raises(ValueError, match=r"'size' has a missing value.* row 8 .*missing='drop'"):
        fit(with_cell(spelling))
    dropped = sf.Decorrelator().fit(FRAME.drop(7)).weights_
    assert_close(fit(with_cell(spelling), missing="drop")[0], np.insert(dropped, 7, 0), 1e-9)
    filled = FRAME.copy()
    filled.loc[7, "size"] = FRAME["size"].drop(7).mean()
    expected = sf.Decorrelator().fit(filled).weights_
    assert_close(fit(with_cell(spelling), missing="fill")[0], expected, 1e-9)
    assert_reads(saved(with_cell(spelling)), FRAME.drop(7), missing="drop")
    assert_reads(saved(with_cell(spelling)), filled, 1e-11, missing="fill")


AMBIGUOUS = [
    (
        text(CLEAN)
        .replace(",Köln", ',"Köln', 2)
        .replace('"Köln\n', 'Köln"\n')
        .replace(',Köln"', ',"Köln', 1),
        "quote may be open",
        {"quoting": False},
    ),
    (text(CLEAN).replace("Köln", '"Alt" Köln'), "follows a closing quote", {"quoting": False}),
    (text(CLEAN).replace("Köln", "NA"), "real label.* keep_values", {"keep_values": "NA"}),
    (
        text(["a,b", *(f"{i % 5},{i % 7}" for i in range(35)), "70,105"]),
        "sum of the others",
        {"skip_footer": 1},
    ),
    (
        with_cell("ca. 5"),
        r"'ca. 5' in data row 8 .*na_values",
        {"na_values": "ca. 5", "missing": "drop"},
    ),
    (with_cell("inf"), r"'inf' in data row 8 ", {"na_values": "inf", "missing": "fill"}),
    (with_cell('"1,5"'), "mixes decimal points and commas", {"exclude": "size"}),
    ("a;b\n1.234;5\n999;7\n2.500;6\n", "'1.234' in data row 1 .*Set decimal", {"decimal": ","}),
    ('a,b\n"1,234",5\n999,7\n12,6\n', "'1,234' in data row 1 .*Set decimal", {"decimal": "."}),
    (
        "town,2019,2020\nx,1.5,2\ny,3,4\nx,2,7\n",
        "names or the first row.* header",
        {"header": True},
    ),
    (
        text([*CLEAN, "1,2,3,Total"][:-1]) + "Total,1,2,\n",
        "totals.*skip_footer",
        {"skip_footer": 1},
    ),
    (text(["1,2", *CLEAN[1:]]), "title or a damaged row.*skip_rows", {"skip_rows": 1}),
    (
        text(CLEAN).replace("ö", "\x81").encode("latin-1"),
        "not valid.*encoding",
        {"encoding": "latin-1"},
    ),
]


@pytest.mark.parametrize(("content", "message", "options"), AMBIGUOUS, ids=range(len(AMBIGUOUS)))
def test_a_doubt_names_the_option_that_settles_it(fit, content, message, options):
    with pytest.raises(ValueError, match=message):
        fit(content)
    assert np.isfinite(fit(content, **options)[0]).all()


BROKEN = {
    "has no rows": "\n\n",
    "input has no rows": "a,b\n",
    "no column to work on": "id,when\n1,1/2/2024\n",
    "line 5 has 2 fields": text([*CLEAN[:4], "1,2", *CLEAN[4:]]),
    "quote may be open": text([*CLEAN[:100], '1,2,3,"Köln', *CLEAN[100:]]),
    "2 columns named 'a'": "a,a\n1,2\n",
    "workbook": b"PK\3\4rest",
    "not CSV": bytes(range(1, 256)) + b"\0",
    "Cannot read": FORMS["gzip"][:-20],
    "5,000 columns": text([",".join(["1.5"] * 5000)] * 3),
}


@pytest.mark.parametrize("message", BROKEN)
def test_broken_files_are_explained(fit, message):
    with pytest.raises(ValueError, match=message):
        fit(BROKEN[message])


def test_types_and_letters_that_show_late(fit, saved, monkeypatch):
    monkeypatch.setattr("stablefit._io.text.fragment._HEAD_BYTES", 200)
    monkeypatch.setattr("stablefit._io.text.fragment._BLOCK_BYTES", 256)
    frame = FRAME.set_axis(list("abcd"), axis=1).sort_values("b", ignore_index=True)
    frame["a"] = frame["a"].round().astype(int).astype(object)
    frame.loc[119, "a"] = 0.5
    frame["d"] = np.where(frame.index < 100, "plain", "spät")
    expected = sf.Decorrelator().fit(frame.astype({"a": float})).weights_
    assert_close(fit(frame.to_csv(index=False).encode("cp1252"))[0], expected, 1e-9)
    assert_reads(saved(frame.to_csv(index=False).encode("cp1252")), frame.astype({"a": float}))


def test_identifiers_dates_and_free_text_are_left_out(fit, saved):
    rows = np.arange(120)
    extra = {
        "customerId": (rows * 37 % 500, "an identifier"),
        "n": (rows[::-1] + 1.0, "row numbers"),
        "account": ([f"{i * 7:06}" for i in rows], "identifiers or free text"),
        "card": (rows * 1013 + 4 * 10**15, "identifiers"),
        "when": ([f"{1 + i % 3}/2/2024" for i in rows], "dates"),
        "sale_date": (20240101 + rows % 28, "dates"),
        "remark": ([f"said, {i}\nthen" for i in rows], "identifiers or free text"),
        "unused": ("", "empty"),
    }
    content = FRAME.assign(**{name: values for name, (values, _) in extra.items()}).to_csv()
    weights, roles = fit(content)
    assert_close(weights, EXPECTED, 1e-9)
    assert_reads(saved(content), FRAME)
    for name, (_, reason) in extra.items():
        assert roles[name].startswith(f"left out: {reason}")
    roles = fit(content, columns=["size", "n"], categorical="when")[1]
    assert (roles["n"], roles["when"], roles["rate"]) == (
        "number",
        "category, 3 levels",
        "left out: not chosen",
    )
    with pytest.raises(ValueError, match=r"'when' cannot be used.*categorical"):
        fit(content, columns=["size", "when"])
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        fit(content, exclude="Size")


def test_a_code_for_missing_is_a_number_in_any_spelling(fit):
    assert fit(with_cell("-999.0"), na_values="-999", missing="drop")[0][7] == 0


def test_new_files_are_read_as_the_training_files_were(tmp_path):
    frame, path = (FRAME[["size", "rate"]].abs() * [1, 1000] + 1000).round(), tmp_path / "t.tsv"
    frame.map(lambda v: german(v)[:-3]).assign(id=7).to_csv(path, sep="\t", index=False)
    assert_reads(path, frame, decimal=",")
    weigher = sf.Decorrelator().fit(sf.Stream(path, decimal=","))
    assert_close(weigher.weigh(path), weigher.weights_, 1e-12)
    assert_close(weigher.weigh(frame.assign(id=7)), weigher.weights_, 1e-12)


def test_an_exponent_is_never_grouped(fit, saved):
    rows = ["a;b", "1.225e+06;1,5", "500000;2,5", "2e+06;1"]
    assert fit(text(rows))[1] == {"a": "number", "b": "number, decimal comma"}
    assert_reads(saved(text(rows)), np.array([[1.225e6, 1.5], [5e5, 2.5], [2e6, 1]]))


def test_labels_that_differ_only_in_spelling_warn(fit):
    with pytest.warns(UserWarning, match="both 'KÖLN' and 'Köln'"):
        fit(text(CLEAN).replace("Köln", "KÖLN", 1))


def test_too_many_levels_are_refused(fit):
    with pytest.raises(ValueError, match="'a' has over 4,096 levels"):
        fit(text(["a,b", *(f"k{i},{i % 7}" for i in range(5000))]), categorical="a")


@pytest.mark.parametrize(
    "labels",
    [
        ["Market 1", "Market 2", "Market 3"],
        ["Decile 1", "Decile 10", "Novel 2"],
        ["May", "June", "July"],
        ["1-5", "6-10", "11-20"],
        ["1st", "2nd", "3rd"],
    ],
)
def test_labels_are_not_retyped_by_their_looks(fit, labels):
    frame = FRAME.assign(town=np.array(labels)[np.digitize(X[:, 1], [-0.5, 0.5])])
    weights, roles = fit(frame.to_csv(index=False))
    assert roles["town"] == "category, 3 levels"
    assert_close(weights, sf.Decorrelator().fit(frame).weights_, 1e-9)


@pytest.mark.parametrize("labels", [["1E5", "2E3"], ["Mar 1", "Mar 2"], ["1.1", "1.10"]])
def test_a_doubt_about_labels_names_the_column(fit, labels):
    with pytest.warns(UserWarning, match="'town' has values .* may be labels.* categorical"):
        fit(FRAME.assign(town=np.where(X[:, 1] > 0, *labels)).to_csv(index=False))


def test_the_summary_says_what_was_skipped(tmp_path):
    (tmp_path / "t.csv").write_text(text(["Title", CLEAN[0], "kg,cm,s,", *CLEAN[1:]]), "utf-8")
    stream = sf.Stream(tmp_path / "t.csv")
    with stream.writing(tmp_path / "o.csv") as write:
        summary = write(sf.Decorrelator().fit(stream).weights_)
    assert "1 line above it skipped, 1 line under it skipped" in str(summary)


def test_a_damaged_row_near_the_end_is_no_footnote(fit):
    with pytest.raises(ValueError, match="has 1 fields"):
        fit(text([*CLEAN[:5], "", "", "", *CLEAN[5:-1], "Source: a survey", CLEAN[-1]]))


def test_a_legacy_encoding_warns_and_can_be_named(fit):
    names = ["długość", "wiek", "dochód", "wysokość"]
    content = FRAME.assign(town=X[:, 0] > 0).set_axis(names, axis=1).to_csv(index=False)
    with pytest.warns(UserWarning, match="not Unicode.* gives 'd³ugoœæ'.* encoding"):
        fit(content.encode("cp1250"))
    assert list(fit(content.encode("cp1250"), encoding="cp1250")[1]) == names


def test_a_short_german_header_in_windows_1252(fit):
    with pytest.warns(UserWarning, match="not Unicode"):
        assert list(fit("Größe;Höhe\n1,5;2\n2,5;7\n3;4\n".encode("cp1252"))[1]) == ["Größe", "Höhe"]
