"""What cells of text mean, and what kind of column they make."""

import math

import pyarrow as pa
import pytest

from stablefit._io.batches import Place
from stablefit._io.text import values
from stablefit._io.text.guess import Guess, Guesser, Profile


def text(cells):
    """A column, from a list or from cells joined by spaces."""
    return pa.array(cells.split() if isinstance(cells, str) else cells, pa.string())


def profile_of(*batches):
    profile, first_row = Profile(), 0
    for batch in map(text, batches):
        profile.add(values.labels(batch, values.MISSING), Place("f.csv", first_row, True))
        first_row += len(batch)
    return profile


def guess(cells, asked="auto", trained=None, given=None, semicolons=False, others=()):
    profile = profile_of(cells)
    guesser = Guesser([profile, *map(profile_of, others)], given, semicolons)
    return guesser.guess("a", profile, asked, trained)


def counting(count, pattern="{}"):
    return [pattern.format(i) for i in range(count)]


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"),
    [
        ("12", 12, 12),
        ("1.5", 1.5, None),
        ("1,5", None, 1.5),
        ("1,234", 1234, 1.234),
        ("1.234", 1.234, 1234),
        ("1.234,5", None, 1234.5),
        ("12,34,567.5", 1234567.5, None),
        ("1 234", 1234, 1234),
        ("1'234", 1234, 1234),
        ("−3", -3, -3),
        ("(3)", -3, -3),
        ("3-", -3, -3),
        ("$-3", -3, -3),
        ("+2,5e-1", None, 0.25),
        ("50%", 0.5, 0.5),
        ("50\u00a0%", 0.5, 0.5),
        ("50\u202f€", 50, 50),
        ("50\u2009%", None, None),
        ("-Inf", -math.inf, -math.inf),
        ("3 kg", None, None),
    ],
)
def test_a_number_is_read_under_each_decimal_mark(cell, with_point, with_comma):
    assert values.numbers(text([cell]), ".").to_pylist() == [with_point]
    assert values.numbers(text([cell, "x"]), ".").to_pylist() == [with_point, None]
    assert values.numbers(text([cell]), ",").to_pylist() == [with_comma]
    assert values.is_number(cell) is (with_point is not None or with_comma is not None)
    assert values.is_word(cell) is not values.is_number(cell)


@pytest.mark.parametrize("cell", ["", "na", "N/A", "Null", "NaN", "#REF!"])
def test_a_missing_value_is_neither_a_word_nor_a_number(cell):
    assert not values.is_word(cell) and not values.is_number(cell)


def test_one_late_word_keeps_a_column_from_being_plain_numbers():
    assert values.plain_numbers(text(counting(99)), pa.int64()).to_pylist() == list(range(99))
    assert values.plain_numbers(text([*counting(99), "x"]), pa.int64()) is None


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        (Guess("category"), [" a ", "?", "1"], ["a", None, "1"]),
        (Guess("flag"), ["TRUE ", "false", "?", "yes"], [True, False, None, False]),
        (Guess("number"), ["1.234"], [1.234]),
        (Guess("number", "."), ["1.234", "?"], [1.234, None]),
        (Guess("number", ","), ["1.234"], [1234]),
        (Guess("whole"), [" 1,234", "?"], [1234, None]),
        (Guess("dates"), ["1"], [1]),
    ],
)
def test_a_guess_parses_text_as_its_kind(kind, cells, expected):
    assert kind.parse(text(cells), frozenset("?")).to_pylist() == expected


@pytest.mark.parametrize(
    ("batches", "rows"),
    [
        (["0 10 -3"], {}),
        (["0 1", "NA 07 08"], {"padded": 4}),
        (["NA 1.0 2.00"], {}),
        (["1 1.0 2.5"], {"not ,": 2, "marked": 2, "fraction": 2}),
        (["1.234", "1.0"], {"marked": 1, "fraction": 1, "not ,": 2}),
        (["1.5", "2.0", "3.5"], {"not ,": 1, "marked": 1, "fraction": 1}),
        (["1e3", "1.5"], {"fraction": 1, "not ,": 2, "marked": 2}),
        (["1 " + "9" * 19], {"huge": 2}),
        (["1 +2 3,5"], {"fancy": 1, "not .": 3, "marked": 3, "fraction": 3}),
        (["1", "NA 2 x y"], {"fancy": 3, "word": 4, "fraction": 4}),
    ],
)
def test_a_profile_notes_the_first_value_of_each_sort(batches, rows):
    cells = " ".join(batches).split()
    assert profile_of(*batches).first == {
        sort: f"{cells[row - 1]!r} in data row {row} of f.csv" for sort, row in rows.items()
    }


def test_a_long_example_is_cut_to_60_characters():
    assert profile_of("x" * 70).first["word"] == f"'{'x' * 60}' in data row 1 of f.csv"


def test_a_profile_counts_over_batches_and_merges_with_a_later_one():
    batches = ["1 2 3 NA NA", "4,5 x NA 2020-01-02 12:30 13:30", "y 2021-01-02 14:30"]
    added, merged = profile_of(*batches), profile_of(*batches[:2])
    merged.merge(profile_of(batches[2]))
    words = {"x", "y", "2020-01-02", "2021-01-02", "12:30", "13:30", "14:30"}
    for profile in (added, merged):
        assert (profile.present, profile.numbers) == (11, 4)
        assert (profile.dates, profile.like_dates) == (2, 3)
        assert profile.words == words
        assert profile.levels == words | {"1", "2", "3", "4,5"}
        assert profile.first["word"] == "'x' in data row 7 of f.csv"


def test_merging_keeps_what_both_profiles_have():
    profile = profile_of("1 x")
    profile.merge(profile_of("1 x 2,5"))
    assert (profile.numbers, profile.levels, profile.words) == (3, {"1", "x", "2,5"}, {"x"})
    assert profile.first["marked"] == "'2,5' in data row 3 of f.csv"


@pytest.mark.parametrize(("kept", "most"), [("levels", 100), ("words", 5)])
def test_examples_stop_growing_once_there_are_too_many(kept, most):
    for count in (most, most + 1, most + 9):
        assert len(getattr(profile_of(counting(count, "w{}"), "last"), kept)) == most + 1


@pytest.mark.parametrize(
    ("cells", "asked", "expected"),
    [
        ("NA NA", "auto", Guess("empty")),
        ("True FALSE", "auto", Guess("flag")),
        ("true", "auto", Guess("flag")),
        ("true false maybe", "auto", Guess("category")),
        ("2020-01-02 2020-01-03 x", "number", Guess("dates")),
        ("2020-01-02 x", "auto", Guess("category")),
        ("2020-01-02 2020-01-03 x y z", "auto", Guess("category")),
        ("2020-01-02 12:30", "auto", Guess("dates", doubt="12:30")),
        ("13:30 12:30", "use", Guess("dates", doubt="12:30")),
        (counting(100, "19{:02}-01"), "auto", Guess("dates", doubt="1900-01")),
        ([*counting(100, "19{:02}-01"), "2000-01"], "auto", Guess("dates")),
        (["12:30"] * 300, "auto", Guess("dates", doubt="12:30")),
        ("1 2", "auto", Guess("whole")),
        ("1.0 2.0", "auto", Guess("whole")),
        ("1.5 2", "auto", Guess("number", ".")),
        ("1,5 2", "auto", Guess("number", ",")),
        ("1 " + "9" * 19, "auto", Guess("huge")),
        ("01 02", "auto", Guess("category")),
        ("01 02", "use", Guess("whole")),
        ("01 02", "number", Guess("whole")),
        ("2E3 1E5", "auto", Guess("number", doubt="1E5")),
        ("2E3 1E5", "use", Guess("number")),
        ("1E5 7", "auto", Guess("number")),
        ("1E5", "auto", Guess("number", doubt="1E5")),
        (counting(100, "({})"), "auto", Guess("number", doubt="(0)")),
        (counting(101, "({})"), "auto", Guess("number")),
        ("2.1 2.10 1.1 1.10", "auto", Guess("number", ".", "1.10")),
        ("1.2 1.10 1.25", "auto", Guess("number", ".")),
        ("x y", "use", Guess("category")),
        ("1 x y", "auto", Guess("category")),
        ("1 2 x y z", "auto", Guess("category")),
        (counting(15) + counting(5, "w{}") * 9, "auto", Guess("category")),
        (counting(16) + counting(6, "w{}") * 9, "auto", Guess("category")),
    ],
)
def test_the_kind_of_a_column_is_guessed(cells, asked, expected):
    assert guess(cells, asked) == expected


def test_leading_zeros_do_not_make_labels_of_a_column_with_fractions():
    profile = profile_of("01", "2.5")
    assert Guesser([], None, False).guess("a", profile, "auto", None) == Guess("number", ".")


@pytest.mark.parametrize(
    ("cells", "asked", "word", "row"),
    [
        ("1 x", "auto", "x", 2),
        ("1 2 3 x", "use", "x", 4),
        ("x y", "number", "x", 1),
        ("12:30", "number", "12:30", 1),
        (counting(16) + counting(5, "w{}") * 9, "auto", "w0", 17),
        (counting(30) + ["x"] * 50, "auto", "x", 31),
    ],
)
def test_a_word_among_numbers_is_refused(cells, asked, word, row):
    with pytest.raises(ValueError) as caught:
        guess(cells, asked)
    assert str(caught.value) == (
        f"Column 'a' should hold numbers, but has '{word}' in data row {row} of f.csv. If that "
        "means a missing value, add it to na_values. Otherwise correct it, or name the column in "
        "categorical or exclude."
    )


@pytest.mark.parametrize(
    ("cells", "context", "mark"),
    [
        ("1.234", {}, "."),
        ("1.234", {"given": ","}, ","),
        ("1234", {"given": ","}, ""),
        ("1.234", {"trained": ","}, ","),
        ("1,234", {"trained": ".", "semicolons": True}, "."),
        ("1.234", {"others": ["1,5"], "trained": "."}, ","),
        ("1,234", {"others": ["1.5"]}, "."),
        ("1.234", {"others": ["1,5 x"]}, "."),
        ("1.234", {"others": ["1,5", "1.5"]}, "."),
        ("1.234", {"others": ["1,5", "1.5"], "trained": ","}, ","),
        ("1,5", {"others": ["1.5"], "trained": "."}, ","),
    ],
)
def test_the_decimal_mark_comes_from_the_column_then_the_others_then_training(cells, context, mark):
    assert guess(cells, **context).decimal == mark


AMBIGUOUS = (
    "in data row 2 of f.csv, whose mark may be a decimal one or may group thousands. Set decimal "
    "to '.' or to ','."
)


@pytest.mark.parametrize(
    ("cells", "context", "problem"),
    [
        ("1 1,5", {"given": "."}, "has '1,5' in data row 2 of f.csv, against decimal."),
        ("1 1.5", {"given": ","}, "has '1.5' in data row 2 of f.csv, against decimal."),
        (
            "1,5 2.5",
            {},
            "mixes decimal points and commas: '2.5' in data row 2 of f.csv, and '1,5' in data row "
            "1 of f.csv. Write its numbers one way.",
        ),
        ("1 1,234", {}, f"has '1,234' {AMBIGUOUS}"),
        ("1 1,234", {"others": ["1,5", "1.5"]}, f"has '1,234' {AMBIGUOUS}"),
        ("1 1.234", {"semicolons": True}, f"has '1.234' {AMBIGUOUS}"),
    ],
)
def test_a_wrong_mixed_or_ambiguous_decimal_mark_is_refused(cells, context, problem):
    with pytest.raises(ValueError) as caught:
        guess(cells, **context)
    assert str(caught.value) == f"Column 'a' {problem}"
