import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import stablefit as sf
from planted import sensors
from stablefit.exceptions import RepairWarning
from support import assert_close, uneven_weights

pytestmark = pytest.mark.filterwarnings("error::stablefit.exceptions.RepairWarning")
TRAINING, CLEAN = sensors() * [1, 10, 100, 1, 1] + 1000, sensors(seed=1) * [1, 10, 100, 1, 1] + 1000
DISTURBED = CLEAN + np.array([0, 0, 100, 0, 0])


def regression(columns, weights=None):
    return LinearRegression().fit(TRAINING[:, columns], TRAINING[:, 2], weights)


@pytest.mark.parametrize("weights", [None, uneven_weights(500)])
def test_the_disturbed_column_becomes_its_regression(weights):
    repair, others = sf.ColumnRepair().fit(TRAINING, sample_weight=weights), [0, 1, 3, 4]
    model, before = regression(others, weights), DISTURBED.copy()
    with pytest.warns(RepairWarning, match="Column 2 is .* times as far.* replaced"):
        repaired = pickle.loads(pickle.dumps(repair)).transform(DISTURBED)
    assert_close(repaired[:, 2], model.predict(CLEAN[:, others]), 1e-8)
    assert np.array_equal(repaired[:, others], CLEAN[:, others])
    assert np.array_equal(DISTURBED, before) and np.array_equal(repair.transform(CLEAN), CLEAN)

    def rms(rows, weights=None):
        return np.sqrt(np.average((rows[:, 2] - model.predict(rows[:, others])) ** 2, 0, weights))

    centre = np.average(TRAINING[:, others], 0, weights)
    precision = np.linalg.inv(np.cov(TRAINING[:, others].T, aweights=weights, ddof=0))
    distance = ((CLEAN[:, others] - centre) @ precision * (CLEAN[:, others] - centre)).mean()
    r_squared = model.score(TRAINING[:, others], TRAINING[:, 2], weights)
    expected = rms(DISTURBED) / rms(TRAINING, weights), r_squared, distance
    assert repair.check(DISTURBED).columns[2] == pytest.approx(expected, 1e-5)


def test_checking_changes_nothing():
    repair = sf.ColumnRepair(replace=False).fit(TRAINING)
    assert repair.check(DISTURBED).column == 2 and repair.check(CLEAN).column is None
    with pytest.warns(RepairWarning, match="left alone"):
        assert np.array_equal(repair.transform(DISTURBED), DISTURBED)


@pytest.mark.parametrize(
    ("training", "batch", "reason"),
    [
        (sensors(), sensors(seed=1) + 5, "No column has broken away"),
        (sensors(), sensors(seed=1) + np.array([3, 0, -2, 0, 0]), "have changed too"),
        (sensors(noise=1), sensors(seed=1, noise=1) + 9 * np.eye(5)[0], "well enough"),
        (sensors().round(), sensors(seed=1).round() + 5 * np.eye(5)[0], "too few distinct"),
        (sensors()[:, [0, 0]], sensors(seed=1)[:, [0, 0]] + [0, 0.1], "would look the same"),
        (sensors(), sensors(19) + 9 * np.eye(5)[0], "needs 20"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_left_alone_and_why(training, batch, reason):
    repair = sf.ColumnRepair().fit(training)
    assert reason in str(repair.check(batch)) and np.array_equal(repair.transform(batch), batch)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categories_and_missing_values_pass_through(library):
    def frame(values, **more):
        table = pd.DataFrame(values, columns=list("abcde"), index=np.arange(500)[::-1])
        table = table.assign(
            c=table["c"].round().astype(int), day=pd.Timestamp("2020-01-01"), **more
        )
        return table if library == "pandas" else pl.from_pandas(table)

    repair = sf.ColumnRepair().fit(frame(TRAINING, site="old"))
    values = DISTURBED.copy()
    values[:7, 0] = np.nan
    batch = frame(values, site="new")
    with pytest.warns(RepairWarning, match="Column 'c'"):
        repaired = repair.transform(batch[list(batch.columns)[::-1]])
    assert list(repaired.columns) == list(batch.columns) and repair.check(batch).n_rows == 493
    assert all(repaired[name].equals(batch[name]) for name in ("a", "b", "day", "site"))
    fitted = repaired["c"].to_numpy()
    assert_close(fitted[:7], regression([1, 3, 4]).predict(CLEAN[:7, [1, 3, 4]]), 1e-4)
    assert_close(fitted[7:], regression([0, 1, 3, 4]).predict(CLEAN[7:, [0, 1, 3, 4]]), 1e-4)


def test_in_a_pipeline_with_frames():
    names, y = [4, 3, 2, 1, 0], sensors().mean(axis=1)
    training, batch = (
        pd.DataFrame(X, columns=names) for X in (sensors(), sensors() + 3 * np.eye(5)[0])
    )
    pipeline = make_pipeline(sf.ColumnRepair(), LinearRegression()).fit(training, y)
    with pytest.warns(RepairWarning, match="Column 4"):
        assert pipeline.score(batch[names[::-1]], y) > 0.99
    named = training.add_prefix("c")
    assert sf.ColumnRepair().set_output(transform="pandas").fit_transform(named).equals(named)


def test_bad_input():
    frame = pd.DataFrame(TRAINING).add_prefix("c")
    repair = sf.ColumnRepair().fit(frame)
    for batch, message in [
        (frame.assign(extra=1), "not fitted to: 'extra'"),
        (frame.drop(columns="c1"), "'c1'"),
        (frame.assign(c1=np.inf), "infinity in column 'c1'"),
        (frame.assign(c1="text"), "'c1' holds labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            repair.transform(batch)
    for option in ("threshold", "min_r_squared", "replace"):
        with pytest.raises(ValueError, match=option):
            sf.ColumnRepair(**{option: -1}).fit(frame)
    for useless in (frame[:9], frame[["c0"]], frame[["c0"]].assign(flat=1)):
        with pytest.warns(RepairWarning, match="will change nothing"):
            assert np.array_equal(sf.ColumnRepair().fit_transform(useless), useless)
