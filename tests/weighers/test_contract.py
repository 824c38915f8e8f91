"""What every weigher promises, and the faults that users of similar tools have reported."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import stablefit as sf
from reference.decorrelation import correlation, ess
from support import assert_close, correlated, uneven_weights

pytestmark = pytest.mark.filterwarnings(
    "ignore::stablefit.exceptions.OverfitWarning", "ignore::stablefit.exceptions.BalanceWarning"
)

WEIGHERS = {
    "rank": sf.Decorrelator(),
    "linear": sf.Decorrelator(features="linear"),
    "rff": sf.Decorrelator(features="rff", n_frequencies=3, random_state=0),
    "balancer": sf.ConfounderBalancer(min_ess=0.5),
    "global": sf.GlobalBalancer(),
    "dvd": sf.DVD(),
    "srdo": sf.SRDO(),
    "vsr": sf.VSR(n_latent=2),
    "target": sf.TargetBalancer(min_ess=0.5, min_weight=0.05, tol=1e-4),
}
FIRST_RELEASE = [name for name in WEIGHERS if name != "target"]
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(params=WEIGHERS)
def weigher(request):
    return clone(WEIGHERS[request.param])


def labels(X):
    """A treatment that follows the first column, and environments; it depends on the row alone."""
    first = np.asarray(X.iloc[:, 0] if hasattr(X, "iloc") else X[:, 0], float)
    noise = np.sin(1e3 * np.unique(first, return_inverse=True)[1] ** 2)
    y = (first / np.abs(first).max() + 0.6 * noise > 0) * 1
    if len(np.unique(first)) < 3:
        y = (first + np.arange(len(first)) % 3 > 1) * 1
    return y


def means_of_the_treated(X, y, sample_weight):
    mass = y * (1 if sample_weight is None else np.abs(sample_weight))
    numbers = pd.DataFrame(X).select_dtypes("number").astype(float).replace(np.inf, 0)
    return dict(zip(numbers, np.average(numbers, axis=0, weights=mass), strict=True))


def dependence(report):
    """What the weigher is to make small, before and after."""
    if not report.worst_pairs():
        return report.balance.smd_before, report.balance.smd_after
    return np.transpose([pair[2:] for pair in report.worst_pairs(99)])


def fit(weigher, X, sample_weight=None, y=None, **options):
    y = labels(X) if y is None else y
    extra = {"environments": y} if isinstance(weigher, sf.DVD) else {}
    if isinstance(weigher, sf.TargetBalancer):
        extra = {"target": means_of_the_treated(X, y, sample_weight)}
    return clone(weigher).set_params(**options).fit(X, y, sample_weight, **extra)


def assert_within_limits(weigher, base=None):
    w = weigher.weights_
    assert np.average(w, weights=base) == pytest.approx(1, abs=1e-12)
    assert weigher.min_weight <= w.min() <= w.max() <= (weigher.max_weight or np.inf)
    assert weigher.min_ess - 1e-12 <= ess(w, base) == pytest.approx(weigher.ess_, abs=1e-12)


def test_defaults_repeat_and_cut_the_dependence(weigher):
    X = correlated(1000, 3)
    fitted = fit(weigher, X)
    assert_within_limits(fitted)
    assert fitted.converged_ and fitted.n_iter_ >= 1 and fitted.ess_ < 0.97
    assert np.array_equal(fitted.weights_, fit(weigher, X).weights_)
    assert np.array_equal(fitted.weigh(X, labels(X)), fitted.weights_)
    before, after = dependence(fitted.report())
    assert np.abs(after).mean() < 0.7 * np.abs(before).mean()
    assert_close(fitted.report().correlation_after[-3:, -3:], correlation(X, fitted.weights_), 1e-9)


def test_the_ess_rises_with_its_floor(weigher):
    fits = [fit(weigher, correlated(300, 4), min_ess=floor) for floor in (0.3, 0.6, 0.9, 0.99, 1)]
    for fitted in fits:
        assert_within_limits(fitted)
    assert np.all(np.diff([fitted.ess_ for fitted in fits]) >= 0) and np.all(fits[-1].weights_ == 1)


def test_one_step_warns(weigher):
    with pytest.warns(ConvergenceWarning, match="max_iter=1 .* left.* Raise max_iter"):
        fitted = fit(weigher, correlated(300, 4), max_iter=1)
    assert not fitted.converged_
    assert_within_limits(fitted)


def test_sample_weight_counts_rows(weigher):
    X, counts = correlated(300, 3), np.random.default_rng(0).integers(4, size=300)
    y = labels(X)
    repeated = fit(weigher, X.repeat(counts, axis=0), y=y.repeat(counts)).weights_
    assert_close(fit(weigher, X, counts).weights_.repeat(counts), repeated, 1e-5)


def test_a_duplicate_is_finite_and_named(weigher):
    X = correlated(300, 3)[:, [0, 0, 1, 2]]
    fitted = fit(weigher, X)
    assert_within_limits(fitted)
    decorrelates_all = isinstance(weigher, sf.Decorrelator | sf.GlobalBalancer | sf.SRDO)
    assert fitted.report().not_separable == [("x0", "x1")] * decorrelates_all


def test_binary_columns_and_a_rare_level(weigher):
    X = (correlated(500, 4) > 0) * 1
    X[:, 3] = np.arange(500) < 2
    fitted = fit(weigher, X)
    assert_within_limits(fitted)
    assert fitted.weights_[:2].mean() > 0.25


@settings(max_examples=15)
@given(
    n=st.integers(20, 120),
    p=st.sampled_from([1, 2, 5, 30]),
    dtype=st.sampled_from([np.float32, np.float64]),
    power=st.integers(-25, 25),
    step=st.sampled_from([1, -1, 2]),
    order=st.sampled_from("CF"),
    min_weight=st.floats(0, 1),
    max_weight=st.none() | st.floats(1, 5),
    weighted=st.booleans(),
)
def test_limits_hold_on_any_input(
    weigher, n, p, dtype, power, step, order, weighted, min_weight, max_weight
):
    X = np.asarray(correlated(2 * n, p, dtype, seed=n) ** 3 * dtype(10.0**power), order=order)
    X.flags.writeable = False
    X, base = X[::step][:n], uneven_weights(n) if weighted else None
    limits = {"min_weight": min_weight, "max_weight": max_weight}
    assert_within_limits(fit(weigher, X, base, np.arange(n) % 2, **limits), base)


def test_bad_input_is_named(weigher):
    X = pd.DataFrame(correlated(50, 3), columns=list("abc"))
    with pytest.raises(NotFittedError):
        weigher.weigh(X)
    with pytest.raises(ValueError, match="sample_weight is negative in row 0"):
        fit(weigher, X, -np.ones(50))
    with pytest.raises(ValueError, match="min_ess"):
        fit(weigher, X, min_ess=2)
    X.loc[7, "b"] = np.inf
    with pytest.raises(ValueError, match="column 'b', row 7"):
        fit(weigher, X)


def mixed_table():
    X = np.sin(np.arange(1, 241)[:, None] ** 1.5 * [1, 2, 3]).cumsum(axis=1).round(6)
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.where(X[:, 2] > 0, "p", "q")})


def test_saving_keeps_everything(weigher, tmp_path):
    X = mixed_table()
    fitted = fit(weigher, X, uneven_weights(240))
    fitted.save(tmp_path / "w")
    loaded = sf.load(tmp_path / "w")
    assert vars(loaded).keys() == vars(fitted).keys() and type(loaded) is type(fitted)
    assert loaded.get_params() == fitted.get_params() and str(loaded.report()) == str(
        fitted.report()
    )
    assert np.array_equal(loaded.weights_, fitted.weights_)
    fitted.save(tmp_path / "w", weights=False)
    assert np.array_equal(sf.load(tmp_path / "w").weigh(X, labels(X)), fitted.weights_)


@pytest.mark.parametrize("name", [*FIRST_RELEASE, "stream"])
def test_files_of_version_1_still_open(name):
    loaded, X = sf.load(SAMPLES / f"weigher-1-{name}.sf"), mixed_table()
    assert_close(loaded.weigh(X, labels(X)), loaded.weights_, 1e-9)
    assert loaded.weights_.std() > 0.1 and "240 rows" in str(loaded.report())


@pytest.mark.parametrize("name", ["att", "target"])
def test_balancers_of_version_2_still_open(name):
    loaded, X = sf.load(SAMPLES / f"weigher-2-{name}.sf"), mixed_table()
    assert_close(loaded.weigh(X, labels(X)), loaded.weights_, 1e-9)
    balance = loaded.report().balance
    assert np.abs(balance.smd_after).max() < np.abs(balance.smd_before).max() / 2


def test_a_file_of_version_2_still_opens():
    loaded, X = sf.load(SAMPLES / "weigher-2-gaps.sf"), mixed_table()
    X.loc[::7, ["a", "site"]] = None
    assert_close(loaded.weigh(X), loaded.weights_, 1e-9)
    assert loaded.missing == "fill" and "site=(missing)" in loaded.report().names


@pytest.mark.parametrize("name", FIRST_RELEASE)
def test_an_edited_shape_is_refused(name, tmp_path):
    with zipfile.ZipFile(SAMPLES / f"weigher-1-{name}.sf") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    for member in (member for member in members if member.endswith(".npy")):
        array = np.load(io.BytesIO(members[member]))
        for shape in [(10**12,), (array.size + 1,), (-1,), (array.size, 1, 1)]:
            edited = io.BytesIO()
            fields = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(edited, fields)
            with zipfile.ZipFile(tmp_path / "w.sf", "w") as archive:
                for key, content in (
                    members | {member: edited.getvalue() + array.tobytes()}
                ).items():
                    archive.writestr(key, content)
            with pytest.raises(ValueError, match="damaged"):
                sf.load(tmp_path / "w.sf")


def test_options_that_are_objects_are_saved(tmp_path):
    X, groups = mixed_table(), pd.Series({"site": "g", "b": "h", "a": "g"})
    fitted = sf.Decorrelator(
        groups=groups, max_weight=np.inf, random_state=np.random.RandomState(1)
    )
    fitted.fit(X).save(tmp_path / "w")
    loaded = sf.load(tmp_path / "w")
    assert loaded.groups == ["g", "h", "g"] and loaded.max_weight == np.inf
    assert loaded.random_state.rand() == fitted.random_state.rand()


def test_files_that_cannot_be_opened(tmp_path):
    path, saved = tmp_path / "w", (SAMPLES / "weigher-1-rank.sf").read_bytes()
    for content in (b"", saved[:-99], saved.replace(b"\x93NUMPY", b"\x93NUMPZ")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            sf.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", '{"format": "stablefit.weigher", "version": 99}')
    with pytest.raises(ValueError, match="version 99; upgrade"):
        sf.load(path)
