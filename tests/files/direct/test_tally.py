"""Whether a column's labels or whole numbers can be a feature."""

import pyarrow as pa
import pytest

from files.direct.sources import refused
from stablefit._io.doubts import like_spellings
from stablefit._io.tally import Tally, kind_of

DATES, HUGE = "dates or times", "identifiers, by their length"


def tally_of(kind, values, auto=True):
    tally = Tally(kind, auto)
    tally.add(pa.array(values, pa.string() if kind == "category" else pa.int64()))
    return tally


def labels(n_levels, n_rows):
    return [f"v{i % n_levels}" for i in range(n_rows)]


@pytest.mark.parametrize(
    ("arrow_type", "kind"),
    [
        (pa.null(), "empty"),
        (pa.date32(), "dates"),
        (pa.uint8(), "whole"),
        (pa.float32(), "number"),
        (pa.string(), "category"),
        (pa.list_(pa.int8()), "type list"),
    ],
)
def test_the_kind_of_a_typed_column(arrow_type, kind):
    assert kind_of(arrow_type) == kind


def test_batches_add_up_without_their_missing_values():
    tally = tally_of("whole", [5, None, 7, 9, None])
    tally.add(pa.array([None, None], pa.int64()))
    tally.add(pa.array([-2, 3, 6]))
    assert (tally.present, tally.low, tally.high, tally.total) == (6, -2, 9, 28)


def test_numbers_beyond_exact_floats_are_summed():
    assert tally_of("whole", [2**60 + 1]).total == 2.0**60


def test_levels_are_joined():
    tally = tally_of("category", ["a", "b", None])
    tally.add(pa.array(["b", "c"]).dictionary_encode())
    assert (tally.levels, tally.present) == ({"a", "b", "c"}, 4)


@pytest.mark.parametrize(
    ("kind", "auto", "n_levels", "expected"),
    [
        ("category", True, 100, True),
        ("category", True, 101, False),
        ("category", False, 4096, True),
        ("category", False, 4097, False),
        ("whole", True, 0, True),
        ("whole", False, 0, False),
        ("number", True, 0, False),
        ("dates", True, 0, False),
    ],
)
def test_rows_are_needed_while_they_can_change_the_verdict(kind, auto, n_levels, expected):
    assert Tally(kind, auto, levels=set(labels(n_levels, n_levels))).needs_rows == expected


@pytest.mark.parametrize(
    ("kind", "unasked", "asked"),
    [
        ("number", None, None),
        ("flag", None, None),
        ("huge", HUGE, None),
        ("empty", "empty", None),
        ("dates", DATES, DATES),
        ("type list", "type list", "type list"),
        ("category", "empty", None),
        ("whole", "empty", None),
    ],
)
def test_objections_by_kind_alone(kind, unasked, asked):
    assert [Tally(kind, auto).objection("a") for auto in (True, False)] == [unasked, asked]


@pytest.mark.parametrize(
    ("n_levels", "n_rows", "amount"),
    [
        (1, 1, None),
        (3, 3, None),
        (4, 7, "4"),
        (4, 8, None),
        (5, 9, "5"),
        (5, 10, None),
        (100, 199, "100"),
        (100, 200, None),
        (101, 1000, "over 100"),
        (150, 1000, "over 100"),
    ],
)
def test_labels_that_seldom_repeat_are_identifiers(n_levels, n_rows, amount):
    expected = amount and f"identifiers or free text, with {amount} different values"
    assert tally_of("category", labels(n_levels, n_rows)).objection("a") == expected


def test_the_limit_on_the_levels_of_a_named_category():
    assert tally_of("category", labels(4096, 4096), auto=False).objection("a") is None
    with refused("Column 'a' has over 4,096 levels, which is the limit."):
        tally_of("category", labels(4097, 4097), auto=False).objection("a")


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", [19990101, 20241231], DATES),
        ("a", [19990101, 20241331], None),
        ("a", [18990101, 20241231], None),
        ("date", [19_000_101, 10**9], DATES),
        ("date", [19_000_100, 10**9], None),
        ("created_at", [10**9, 2 * 10**9], DATES),
        ("format", [10**9, 2 * 10**9], None),
        ("month", [190_001, 210_012], DATES),
        ("month", [202_401, 202_401], DATES),
        ("month", [190_000, 210_012], None),
        ("month", [190_001, 210_013], None),
        ("a", [190_001, 210_012], None),
        ("a", [10**14, 10**15], HUGE),
        ("a", [10**15, 10**16], HUGE),
        ("a", [10**14 - 1, 10**15], None),
        ("a", range(8), "row numbers"),
        ("a", range(7), None),
        ("a", range(1, 9), "row numbers"),
        ("a", range(1300, 1000, -1), "row numbers"),
        ("a", [1, 1, 3, 4, 5, 6, 7, 8], None),
        ("a", [1, 3, 3, 4, 5, 6, 7, 8], None),
        ("a", range(0, 16, 2), None),
        ("a", [*range(8), *range(8)], None),
    ],
)
def test_whole_numbers_that_are_not_quantities(name, values, expected):
    assert tally_of("whole", values).objection(name) == expected


@pytest.mark.parametrize(
    ("values", "auto", "expected"),
    [
        (["1.5", "-2", ".3", "4e-2"], True, True),
        (["1.5", "-2", ".3", "4e-2"], False, True),
        (["1", "2", "3", "4"], False, True),
        (["1", "2", "3", "04"], False, False),
        (["1", "2", "3", "4"] * 2, False, False),
        (["1.5", "-2", ".3"], True, False),
        (["1", "2", "3", "4"], True, False),
        (["1.5", "2", "3", "x"], True, False),
    ],
)
def test_many_labels_are_numbers_if_they_have_fractions_or_are_asked_for(values, auto, expected):
    assert tally_of("category", values, auto).numbers_as_text == expected


@pytest.mark.parametrize("pair", [("Ny", "ny"), ("no", "no."), ("a  b", "a b"), ("2", "²")])
def test_only_the_first_pair_of_like_spellings_is_found(pair):
    assert like_spellings([*pair, "0", "é", "é."]) == pair


def test_unlike_spellings_are_no_pair():
    assert like_spellings(["a b", "ab", "b"]) is None
