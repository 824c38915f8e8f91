"""The ranges of options, a treatment's labels, and a classifier of the user's own."""

import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB

import stablefit as sf
from stablefit._data.rows import Rows
from stablefit._weighers.treatment import (
    declared_order,
    distinct,
    encode_labels,
    in_order,
    with_treatment,
)
from stablefit.exceptions import BalanceWarning, ConvergenceWarning

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 2)) + rng.normal(size=(90, 1))
FLAG = np.arange(90) % 2


def refused(message):
    return pytest.raises(ValueError, match=re.escape(message))


@pytest.mark.parametrize(
    ("kind", "name", "span"),
    [
        (sf.Decorrelator, "n_frequencies", "an integer of at least 1"),
        (sf.Decorrelator, "max_iter", "an integer of at least 1"),
        (sf.Decorrelator, "tol", "a number of at least 0"),
        (sf.DVD, "n_clusters", "an integer of at least 1"),
        (sf.SRDO, "n_folds", "an integer from 2 to 100"),
        (sf.VSR, "n_latent", "an integer from 1 to 256"),
        (sf.ContextOffsets, "n_clusters", "an integer of at least 1"),
        (sf.ContextOffsets, "n_components", "an integer of at least 1"),
        (sf.ContextOffsets, "smoothing", "a number from 1e-12 to 1000000000000.0"),
    ],
)
def test_an_option_states_its_range(kind, name, span):
    with refused(f"{name} must be {span}; got -1."):
        kind(**{name: -1}).fit(X, FLAG)


@pytest.mark.parametrize(
    ("classes", "order", "reference", "expected"),
    [
        (list("abc"), [], None, list("abc")),
        (list("abc"), [], "c", list("cab")),
        (list("abcd"), list("cb"), None, list("cbad")),
        (list("abc"), list("acb"), "b", list("bac")),
        ([0.0, 1.0], [], "TRUE", [1, 0]),
        ([-1, 0], [], "false", [0, -1]),
        ([False, True], [], 1, [True, False]),
        ([1, 2, 3], [], "2", [2, 1, 3]),
    ],
)
def test_the_reference_comes_before_the_declared_order(classes, order, reference, expected):
    assert in_order(np.array(classes), order, reference).tolist() == expected


def test_an_unknown_reference_lists_eight_classes():
    with refused("reference is 'z', but the classes are 0, 1, 2, 3, 4, 5, 6, 7 and 2 more."):
        in_order(np.arange(10), [], "z")


@pytest.mark.parametrize("ordered", [True, False])
def test_only_an_ordered_categorical_declares_an_order(ordered):
    levels = ["low", "high"]
    arrow = pa.DictionaryArray.from_arrays([1, 0], levels, ordered=ordered)
    polars = pl.Series(levels, dtype=pl.Enum(levels) if ordered else pl.String)
    for y in (pd.Categorical(levels, levels, ordered), polars, arrow, pa.chunked_array([arrow])):
        assert declared_order(y) == levels * ordered
    assert declared_order(pa.chunked_array([levels])) == declared_order(levels) == []


@pytest.mark.parametrize(("most", "expected"), [(1, [1, 3]), (2, [1, 3, 4]), (9, [1, 3, 4, 5])])
def test_distinct_values_have_weight_and_stop_one_past_the_limit(most, expected):
    rows = Rows(X[:5], np.array([1, 1, 0, 0.5, 0.5]))
    assert distinct(np.array([5, 4, 2, 3, 1]), rows, most, "y").tolist() == expected


def test_an_unknown_class_matters_only_in_a_row_with_weight(monkeypatch):
    monkeypatch.setattr(Rows, "step", 3)
    y, classes = np.array(list("abababazb")), np.array(["b", "a"])
    codes = encode_labels(y, Rows(X[:9], 1.0 * (y != "z")), classes)
    assert codes.tolist() == [1, 0, 1, 0, 1, 0, 1, 0, 0]
    for weights in (None, np.full(9, 0.5)):
        with refused("y has a class in row 7 that fit did not see: z."):
            encode_labels(y, Rows(X[:9], weights), classes)


@pytest.mark.parametrize(
    ("classes", "front"),
    [(None, [[1], [0]]), (np.arange(2), [[1], [0]]), (np.arange(3), [[0, 1, 0], [1, 0, 0]])],
)
def test_a_treatment_goes_in_front_of_the_covariates(classes, front):
    assert_allclose(with_treatment(Rows(X[:2]), np.array([1, 0]), classes).X, np.c_[front, X[:2]])


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, 0 * FLAG, "y has one class or value only"),
        ({"reference": 0}, X[:, 0], "reference needs classes, and the treatment is continuous."),
        ({"reference": 0, "treatment": "continuous"}, FLAG, "reference needs classes"),
        ({"estimand": "att"}, X[:, 0], "estimand='att' needs two classes, and y is continuous."),
        ({"estimand": "atc"}, np.arange(90) % 3, "estimand='atc' needs two classes, and y has 3."),
        ({"estimand": "att", "treatment": "classes"}, X[:, 0], "two classes, and y has 90."),
    ],
)
def test_a_treatment_must_suit_the_options(options, y, message):
    with refused(message):
        sf.ConfounderBalancer(**options).fit(X, y)


@pytest.mark.parametrize(
    ("estimand", "cuts", "hint"),
    [
        ("att", [0], "or loosen any limit on the weights."),
        ("ate", [0], "min_weight. The effect on one group may be in reach: estimand='att'."),
        ("ate", [-1, 1], "or lower min_ess and min_weight."),
    ],
)
def test_the_hint_for_imbalance_suits_the_estimand(estimand, cuts, hint):
    with pytest.warns(BalanceWarning, match=re.escape(hint) + "$"):
        sf.ConfounderBalancer(estimand=estimand, min_ess=0.9).fit(X, np.digitize(X[:, 0], cuts))


def test_an_early_stop_says_what_is_left():
    with pytest.warns(ConvergenceWarning) as caught:
        weigher = sf.Decorrelator(max_iter=1).fit(X)
    assert str(caught[0].message).startswith(
        f"Decorrelator stopped at max_iter=1 with an ESS of {weigher.ess_:.3f} (the floor is 0.5) "
        f"and correlations of up to {abs(weigher.report().correlation_after[0, 1]):.3f} left."
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones((89, 2)), "y must have shape (90, n_treatments); got (89, 2)."),
        (np.ones((91, 2)), "got (91, 2)."),
        (np.ones((90, 0)), "got (90, 0)."),
        (np.ones((90, 1, 1)), "got (90, 1, 1)."),
        (
            np.c_[FLAG, 0.5 * (np.arange(90) == 7)],
            "y must be 0 or 1, but is 0.5 in column 1, row 7.",
        ),
        (-FLAG, "but is -1 in column 0, row 1."),
        (2 * FLAG, "but is 2 in column 0, row 1."),
    ],
)
def test_bundles_are_a_matrix_of_flags(y, message):
    with refused(message):
        sf.VSR().fit(X, y)


@pytest.mark.parametrize("model", [GaussianNB, LinearRegression(), "forest"])
def test_a_classifier_is_an_instance_that_gives_scores(model):
    with refused("classifier must be a scikit-learn classifier"):
        sf.SRDO(model).fit(X)


@pytest.mark.parametrize("model", [GaussianNB(), RidgeClassifier()])
def test_either_kind_of_score_will_do(model, tmp_path):
    weigher = sf.SRDO(model, n_folds=2).fit(X)
    assert (weigher.n_iter_, weigher.converged_) == (1, True)
    with refused("A SRDO with a classifier of your own cannot be saved without pickle."):
        weigher.save(tmp_path / "weigher.sf")


@pytest.mark.parametrize("seed", [None, 7])
def test_only_an_unseeded_classifier_is_given_seeds(seed):
    models = sf.SRDO(LogisticRegression(random_state=seed)).fit(X)._function.score.models
    seeds = {model.random_state for model in models}
    assert len(seeds) == 3 if seed is None else seeds == {7}
    assert [model.class_weight for model in models] == [None] * 3


@pytest.mark.parametrize("category", [UserWarning, ConvergenceWarning])
def test_a_classifiers_warnings_are_passed_on(category):
    class Complaining(GaussianNB):
        def fit(self, X, y):
            warnings.warn("A complaint.", category, stacklevel=1)
            return super().fit(X, y)

    with warnings.catch_warnings(record=True, action="always") as caught:
        weigher = sf.SRDO(Complaining()).fit(X)
    assert [(w.category, str(w.message)) for w in caught[:3]] == [(category, "A complaint.")] * 3
    assert weigher.converged_ == (category is UserWarning)


def test_one_group_of_columns_keeps_equal_weights():
    assert sf.SRDO(groups=[0, 0]).fit(X).weights_ == approx(1)


def test_a_classifier_takes_a_limited_number_of_columns():
    with refused("X has 1,025 columns, and the limit is 1,024"):
        sf.SRDO().fit(np.eye(2, 1025))
