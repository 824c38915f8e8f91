"""The target, existing weights and environments beside a table."""

import numpy as np
import pytest
from sklearn.exceptions import DataConversionWarning

from stablefit._data import vectors
from stablefit._data.estimator import TableEstimator

KEPT = np.array([True, False, True])
HINT = (
    "If it holds quantities, pass them as numbers and not as classes. "
    "Otherwise merge the rare ones."
)


def refusal(function, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], None),
        ([None, [1, 2, 3]], None),
        ([[np.nan, 1], [np.nan, 1, 1, 1], np.nan], None),
        ([[np.full((2, 2), np.nan)] * 3], None),
        ([[np.nan, 1, 1], None, ["a", "b", None]], [False, True, False]),
        ([np.array([[1, 1], [1, np.nan], [1, 1]])], [True, False, True]),
    ],
)
def test_complete_rows_looks_only_at_vectors_with_a_value_for_each_row(given, expected):
    found = vectors.complete_rows(given, 3)
    assert (found if found is None else found.tolist()) == expected


def test_long_vectors_are_matched_to_their_rows():
    y, kept = np.r_[np.nan, np.ones(999)], np.arange(1000) > 0
    assert vectors.complete_rows([y], 1000).tolist() == kept.tolist()
    assert vectors.rows_of(y, kept, "y").sum() == 999
    assert len(vectors.target_column(TableEstimator(), y, 1000)) == 1000
    assert len(vectors.read_environments(kept, None, 1000, None)[1]) == 1000


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.eye(2)], True),
        ((np.eye(2), None), True),
        ([], False),
        ([[1, 2]], False),
        ([np.ones((1, 1, 1))], False),
        (np.ones((2, 2, 2)), False),
    ],
)
def test_is_tables(value, expected):
    assert vectors.is_tables(value) is expected


@pytest.mark.parametrize(("vector", "kept"), [([1], None), (None, KEPT), ([np.eye(2)], KEPT)])
def test_rows_of_passes_on_what_it_cannot_or_need_not_select_from(vector, kept):
    assert vectors.rows_of(vector, kept, "y") is vector


@pytest.mark.parametrize(
    ("vector", "dtype"), [([True, None, False], bool), (np.float32([1, 2, 0]), np.float32)]
)
def test_kept_rows_have_the_type_that_they_would_have_had_alone(vector, dtype):
    found = vectors.rows_of(vector, KEPT, "y")
    assert (found.tolist(), found.dtype) == ([1, 0], dtype)


@pytest.mark.parametrize("length", [2, 4])
def test_a_vector_of_another_length_is_refused(length):
    values, message = np.arange(length), f"has {length} rows, but X has 3."
    assert refusal(vectors.rows_of, values, KEPT, "w") == f"w {message}"
    assert refusal(vectors.target_column, TableEstimator(), values, 3) == f"y {message}"
    assert refusal(vectors.read_environments, values, None, 3, None) == f"environments {message}"


@pytest.mark.parametrize(
    ("weights", "kept", "counts", "n_rows"),
    [
        (None, None, None, 9),
        ([3, 0, 4], None, [3, 0, 4], 7),
        ([3, 0.5, 4], KEPT, [3, 4], 7),
        ([3, 0.5, 4], None, None, 7.5**2 / 25.25),
        ([1e-200, 9, 3e-200], KEPT, None, 1.6),
    ],
)
def test_whole_weights_count_rows_and_others_give_their_ess(weights, kept, counts, n_rows):
    found = vectors.whole_counts(weights, kept)
    assert (found if found is None else found.tolist()) == counts
    assert vectors.row_count(weights, kept, 9) == pytest.approx(n_rows)


def test_the_target_is_required_and_is_one_column():
    assert refusal(vectors.target_column, TableEstimator(), None, 2) == (
        "TableEstimator requires y to be passed, but the target y is None."
    )
    with pytest.warns(DataConversionWarning):
        assert vectors.target_column(TableEstimator(), [[1], [2]], 2).tolist() == [1, 2]
    assert refusal(vectors.read_values, np.array([1, np.inf])) == "y contains infinity in row 1."


@pytest.mark.parametrize(("y", "codes"), [("bab", [1, 0, 1]), ("cab", [2, 0, 1])])
def test_classes_are_sorted(y, codes):
    classes, found = vectors.read_classes(np.array(list(y)), None)
    assert (classes.tolist(), found.tolist()) == (sorted(set(y)), codes)


def test_two_classes_must_have_weight():
    assert refusal(vectors.read_classes, np.array([0, 1, 1]), np.array([0.0, 1, 1])) == (
        "y has only one class among the rows with weight; it needs two."
    )


@pytest.mark.parametrize("kind", [int, float, str, np.uint16])
def test_there_may_be_1024_classes(kind):
    y = np.arange(1025).repeat(3).astype(kind)
    assert len(vectors.read_classes(y[3:], None)[0]) == 1024
    assert refusal(vectors.read_classes, y, None) == (
        f"y has 1,025 classes; the limit is 1,024. {HINT}"
    )


def test_quantities_as_classes_get_the_message_of_scikit_learn():
    assert "Unknown label type" in refusal(vectors.read_classes, np.arange(2000) + 0.5, None)


def test_a_count_of_classes_that_is_not_exact_is_not_shown():
    assert refusal(vectors.check_classes, 9, 5, exact=False) == (
        f"y has over 5 classes; the limit is 5. {HINT}"
    )


@pytest.mark.parametrize(
    ("y", "task", "weights", "expected"),
    [
        ([5, 7, 5], "auto", None, [[0], [1], [0]]),
        ([5, 7, 5], "regression", None, [[5], [7], [5]]),
        ([5, 5], "classification", None, [[1], [1]]),
        ([5, 7, 6], "auto", None, [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ([0.5, 2, 1], "auto", None, [[0.5], [2], [1]]),
        ([0.5, 2, 1], "classification", None, [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ([0.5, 2, 1], "auto", [1, 0, 1], [[0], [0], [1]]),
    ],
)
def test_targets_are_values_or_flags_for_the_classes_with_weight(y, task, weights, expected):
    task = task.encode().decode()  # equal to the option, but not the same object
    assert vectors.read_targets(np.array(y), task, weights).tolist() == expected


def test_there_may_be_flags_for_256_classes():
    assert vectors.read_targets(np.arange(256), "classification", None).shape == (256, 256)
    assert refusal(vectors.read_targets, np.arange(257), "classification", None) == (
        f"y has 257 classes; the limit is 256. {HINT}"
    )


@pytest.mark.parametrize(("count", "options"), [(1, {"least": 1}), (2, {}), (256, {})])
def test_environments_within_the_limits(count, options):
    labels, codes = vectors.read_environments(-np.arange(count), None, count, None, **options)
    assert labels.tolist() == list(range(1 - count, 1))
    assert codes.tolist() == list(range(count))[::-1]


@pytest.mark.parametrize(("n_rows", "weights", "count"), [(2, [0, 1], 1), (257, None, 257)])
def test_too_few_or_too_many_environments_are_refused(n_rows, weights, count):
    assert refusal(vectors.read_environments, np.arange(n_rows), None, n_rows, weights) == (
        f"environments must have from 2 to 256 labels with weight; got {count}."
    )
