"""One table gives one result, whatever holds it and however its missing values are treated."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.utils.validation import has_fit_parameter

import stablefit as sf
from support import assert_close, correlated

AWKWARD = [
    *("NA", "null", "None", "nan", "", " ", "-", "?", "a", "A", " a", "1", "1.0", "01", "1E5"),
    *("true", "2024-01-05", "Market 1", "=1+1", 'say "x", y', "line\nbreak", "Köln", "東京"),
]


@st.composite
def tables(draw):
    """Columns as lists with None for a missing value, and the `missing` option."""
    missing = draw(st.sampled_from(["error", "drop", "fill"]))
    kinds = draw(st.lists(st.sampled_from(["real", "whole", "flag", "label"]), max_size=4))
    seed, n, columns = draw(st.integers(0, 999)), 240, {}
    rng = np.random.default_rng(seed)
    values = correlated(n, 2 + len(kinds), seed=seed).T
    for j, (kind, x) in enumerate(zip(["real", "label", *kinds], values, strict=True)):
        if kind == "label":
            levels = draw(st.lists(st.sampled_from(AWKWARD), min_size=3, max_size=3, unique=True))
            x = np.array(levels, object)[np.digitize(x, [-0.5, 0.5])]
        elif kind != "real":
            x = x > 0 if kind == "flag" else (3 * x).astype(int)
        share = 0 if missing == "error" else draw(st.sampled_from([0, 0.05]))
        columns[f"{kind} {j}"] = np.where(rng.random(n) < share, None, x).tolist()
    return columns, missing


def containers(columns, folder):
    arrow = pa.table(columns)
    pq.write_table(arrow, folder / "arrow.parquet", row_group_size=100)
    pl.DataFrame(columns).write_parquet(folder / "polars.parquet")
    pieces = [
        {name: values[start : start + 80] for name, values in columns.items()}
        for start in (0, 80, 160)
    ]
    return {
        "pandas": pd.DataFrame(columns),
        "nullable pandas": pd.DataFrame(columns).convert_dtypes(),
        "polars": pl.DataFrame(columns),
        "Arrow": arrow,
        "one Arrow batch": pa.record_batch(columns),
        "Parquet": folder / "arrow.parquet",
        "Parquet from polars": folder / "polars.parquet",
        "Arrow batches": iter(arrow.to_batches(70)),
        "mixed batches": iter(
            [
                pd.DataFrame(pieces[0]),
                pl.DataFrame(pieces[1]).select(reversed(columns)),
                pa.table(pieces[2]),
            ]
        ),
    }


@pytest.mark.filterwarnings("ignore::stablefit.exceptions.ColumnWarning")
@pytest.mark.filterwarnings("ignore::stablefit.exceptions.OverfitWarning")
@settings(max_examples=25)
@given(tables(), st.randoms(use_true_random=False))
def test_every_container_gives_the_same_weights(tmp_path, table, random):
    columns, missing = table
    weigher = sf.Decorrelator(missing=missing, min_ess=0.8, tol=1e-9)
    first = clone(weigher).fit(pd.DataFrame(columns))
    assert first.ess_ < 0.99
    shuffled = {name: columns[name] for name in random.sample(list(columns), len(columns))}
    for source in containers(shuffled, tmp_path).values():
        fitted = clone(weigher).fit(source)
        assert_close(fitted.weights_, first.weights_, 1e-6)
        assert_close(fitted.weigh(pl.DataFrame(columns)), first.weights_, 1e-6)
    for source in containers(shuffled, tmp_path).values():
        assert_close(first.weigh(source), first.weights_, 1e-10)


MODELS = [
    *(sf.Decorrelator(), sf.GlobalBalancer(), sf.SRDO(), sf.VSR(), sf.DVD()),
    *(sf.ConfounderBalancer(), sf.DWRRegressor(), sf.DWRClassifier(), sf.CRLRClassifier()),
    *(sf.HRMRegressor(), sf.HRMClassifier(), sf.StableSelector(), sf.SALRegressor()),
    *(sf.baselines.IRM(), sf.baselines.DRO(), sf.baselines.EIIL(), sf.Reweighted(Ridge())),
    *(sf.StableRegressor(), sf.StableClassifier(), sf.StableRegressor(Ridge())),
]


@pytest.fixture(params=[*MODELS, "DGBR"], ids=str)
def model(request):
    if request.param == "DGBR":
        pytest.importorskip("torch")
        return sf.torch.DGBR(max_iter=3)
    return request.param


def fit(model, X, y, environments, **options):
    extra = {"environments": environments} if has_fit_parameter(model, "environments") else {}
    return clone(model).set_params(**options).fit(X, y, **extra)


def outcome(model, X):
    return (model.predict_proba if is_classifier(model) else model.predict)(X)


def with_missing_values():
    X = pd.DataFrame(correlated(400, 5), columns=list("abcdy"))
    y, rows = (X.pop("y") > 0) * 1, np.arange(400)
    return X.assign(c=X["c"].mask(rows % 9 == 0)), y, rows % 2


@pytest.mark.parametrize("convert", [lambda X: X, pd.DataFrame.to_numpy], ids=["frame", "array"])
def test_missing_values_can_be_filled_or_dropped(model, convert):
    X, y, environments = with_missing_values()
    whole, filled = X["c"].notna(), X.fillna(X.mean())
    with pytest.raises(ValueError, match=r"NaN in column ('c'|2), row 0.*missing='drop'"):
        fit(model, convert(X), y, environments)
    for missing, clean, rows in [("fill", filled, slice(None)), ("drop", X, whole)]:
        fitted = fit(model, convert(X), y, environments, missing=missing)
        expected = fit(model, convert(clean[rows]), y[rows], environments[rows])
        if hasattr(fitted, "support_"):
            assert np.array_equal(fitted.support_, expected.support_)
        if hasattr(fitted, "weights_"):
            assert_close(fitted.weights_[rows], expected.weights_, 1e-6)
            assert fitted.weights_.sum() == pytest.approx(len(expected.weights_))
        if hasattr(fitted, "predict"):
            means = clean[rows].mean()
            new = outcome(fitted, convert(X))
            assert_close(new, outcome(expected, convert(X.fillna(means))), 1e-6)
        elif hasattr(fitted, "weigh"):
            assert_close(fitted.weigh(convert(X), y), fitted.weights_, 1e-9)


def test_columns_are_matched_by_name(model):
    X, y, environments = with_missing_values()
    X = X.fillna(0)
    fitted, other = fit(model, X, y, environments), X.assign(extra=1.0).iloc[:, ::-1]
    method = next(
        getattr(fitted, m) for m in ("weigh", "predict", "transform") if hasattr(fitted, m)
    )
    extra = [y] if hasattr(fitted, "weigh") else []
    for new in (other, pl.from_pandas(other), pa.table(other), pa.RecordBatch.from_pandas(other)):
        assert_close(np.asarray(method(new, *extra)), np.asarray(method(X, *extra)), 1e-12)
    with pytest.raises(ValueError, match="names 'b', which is not a column"):
        method(other.drop(columns="b"), *extra)


def test_a_refit_that_fails_leaves_the_old_model(model, monkeypatch):
    X, y, environments = with_missing_values()
    fitted = fit(model, X.fillna(0), y, environments)
    before = dict(vars(fitted))
    with pytest.raises(ValueError, match="sample_weight"):
        fitted.fit(X[["a", "b"]], y, sample_weight=-np.ones(400))
    monkeypatch.setattr("stablefit._data.rows.Rows.moments", None)  # the fit fails midway
    with pytest.raises(TypeError):
        fitted.fit(X[["a", "b"]].to_numpy(), y)
    assert vars(fitted).keys() == before.keys()
    assert all(vars(fitted)[name] is value for name, value in before.items())


def test_a_missing_target_drops_its_row():
    X, y, _ = with_missing_values()
    y = y.mask(y.index == 1)
    model, whole = sf.DWRClassifier(missing="drop").fit(X, y), X["c"].notna() & y.notna()
    assert_close(model.coef_, sf.DWRClassifier().fit(X[whole], y[whole]).coef_, 1e-9)
    with pytest.raises(ValueError, match="y contains NaN in row 1"):
        sf.DWRClassifier(missing="fill").fit(X, y)


def test_a_learner_that_takes_missing_values_gets_them():
    X, y, _ = with_missing_values()
    model = sf.Reweighted(HistGradientBoostingRegressor(max_iter=3), missing="fill").fit(X, y)
    expected = HistGradientBoostingRegressor(max_iter=3).fit(X, y, model.weights_)
    assert np.array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        sf.DWRClassifier(),
        sf.CRLRClassifier(),
        sf.HRMClassifier(),
        sf.ConfounderBalancer(),
        sf.StableSelector(),
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [2000, 20_000])
def test_thousands_of_classes_are_refused(model, count):
    labels = np.char.add("k", (np.arange(40_000) % count).astype(str))
    with pytest.raises(ValueError, match=r"y has .*\d classes; the limit is"):
        clone(model).fit(correlated(40_000, 3), labels)


def test_warnings_point_at_the_caller():
    X = correlated(300, 3)
    for call in [
        lambda: sf.DVD().fit(X),
        lambda: sf.Reweighted(Ridge(), sf.Decorrelator(max_iter=1)).fit(X, X[:, 0]),
        lambda: sf.DWRRegressor(max_iter=1).fit(X, X[:, 0]),
        lambda: sf.StableSelector().fit_transform(X[:8], X[:8, 0]),
    ]:
        with pytest.warns(UserWarning) as caught:
            call()
        assert {warning.filename for warning in caught} == {__file__}
