import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stablefit as sf
from support import assert_close, correlated


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def frame(request):
    return request.param


def columns():
    X = correlated(400, 3)
    colour = np.array(["blue", "green", "red"])[np.digitize(X[:, 2], [-0.5, 0.5])]
    return {"size": X[:, 0], "colour": colour.tolist(), "new": X[:, 1] > 0}


def test_a_category_is_one_group_of_indicators(frame):
    data = columns()
    weigher = sf.Decorrelator().fit(frame(data))
    dummies = pd.get_dummies(data["colour"])
    X = np.column_stack([data["size"], dummies, data["new"]])
    assert_close(weigher.weights_, sf.Decorrelator(groups=[0, 1, 1, 1, 2]).fit(X).weights_, 1e-12)
    assert weigher.feature_names_in_.tolist() == ["size", "colour", "new"]
    assert weigher.report().names == ["size", "colour=blue", "colour=green", "colour=red", "new"]
    assert weigher.report().min_eigenvalue_before > 0.1


def test_every_kind_of_label_column_gives_the_same_weights():
    plain = pd.DataFrame(columns())
    weigher = sf.Decorrelator().fit(plain)
    for other in [
        plain.astype({"colour": "category"}),
        plain.astype({"colour": object, "size": object}),
        plain.convert_dtypes(),
        pl.DataFrame(columns()).cast({"colour": pl.Categorical}),
        pl.DataFrame(columns()).cast({"colour": pl.Enum(["red", "unused", "blue", "green"])}),
    ]:
        assert np.array_equal(sf.Decorrelator().fit(other).weights_, weigher.weights_)
        assert np.array_equal(weigher.weigh(other[:2]), weigher.weights_[:2])


def test_an_unseen_level_predicts_the_average_level(frame):
    data = columns()
    y = data["size"] + 5 * (np.array(data["colour"]) == "red")
    model = sf.DWRRegressor().fit(frame(data), y)
    with pytest.warns(sf.exceptions.UnseenLevelWarning, match="'colour' has 1 level.*'pink'"):
        predicted = model.predict(frame({"size": [0.0], "colour": ["pink"], "new": [True]}))
    assert predicted[0] == pytest.approx(5 * data["colour"].count("red") / 400)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, None, 2.0], "NaN.* column 'bad', row 1"),
        ([1.0, 2.0, np.nan], "NaN.* column 'bad', row 2"),
        ([1.0, np.inf, 2.0], "infinity in column 'bad', row 1"),
        (["a", None, "b"], "missing value .* column 'bad', row 1"),
        ([datetime.datetime(2020, 1, 1)] * 3, "Column 'bad' has type Datetime"),
    ],
)
def test_bad_columns_are_named(frame, values, message):
    with pytest.raises(ValueError, match=message):
        sf.Decorrelator().fit(frame({"good": [1, 2, 3], "bad": values}))


def test_new_rows_must_match_the_training_columns(frame):
    data = columns()
    weigher = sf.Decorrelator().fit(frame(data))
    assert np.array_equal(weigher.weigh(frame(dict(reversed(data.items())))), weigher.weights_)
    with pytest.raises(ValueError, match="names 'colour', which is not a column"):
        weigher.weigh(frame({"size": data["size"], "color": data["colour"], "new": data["new"]}))
    with pytest.raises(ValueError, match="'size' holds labels"):
        weigher.weigh(frame(data | {"size": data["colour"]}))


def test_an_identifier_column_warns(frame):
    with pytest.warns(sf.exceptions.ColumnWarning, match="'id' has 30 different labels"):
        sf.Decorrelator().fit(frame({"id": [str(i) for i in range(30)], "x": range(30)}))


def test_labelled_groups_and_pair_weights_are_matched_by_name():
    data = pd.DataFrame(correlated(200, 4), columns=list("abcd"))
    groups, pairs = pd.Series([0, 0, 1, 2], data.columns), data.corr() ** 2
    expected = sf.Decorrelator(groups=groups.tolist(), pair_weights=pairs.to_numpy()).fit(data)
    shuffled = sf.Decorrelator(groups=groups[::-1], pair_weights=pairs.iloc[::-1]).fit(data)
    assert np.array_equal(shuffled.weights_, expected.weights_)


def test_text_in_an_array_is_located():
    with pytest.raises(ValueError, match="column 1, row 0"):
        sf.Decorrelator().fit(np.array([[1, "z"]], object))


def test_no_rows(frame):
    with pytest.raises(ValueError, match="X needs at least one row"):
        sf.Decorrelator().fit(frame(columns())[:0])


def test_size_limits_are_refused_before_allocating(frame):
    with pytest.raises(ValueError, match="limit is 4,096"):
        sf.Decorrelator().fit(np.broadcast_to(1, (10**7, 10**5)))
    with pytest.raises(ValueError, match=r"'id' has 100,000 levels.*limit is 4,096"):
        sf.Decorrelator().fit(frame({"id": [str(i) for i in range(100_000)]}))
