import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import stablefit as sf
from reference.decorrelation import correlation
from support import assert_close, correlated


def test_saliency_maps_stand_under_their_images(tmp_path):
    rng = np.random.default_rng(0)
    maps = {"ERM": rng.random((2, 4, 4)), r"$\weighted$": np.zeros((2, 4, 4))}
    figure = sf.plot.saliency_maps(rng.standard_normal((2, 3, 4, 4)), maps)
    figure.savefig(tmp_path / "figure.png")
    pyplot.close(figure)
    assert [panel.get_ylabel() for panel in figure.axes[::2]] == ["input", *maps]
    assert np.array_equal(figure.axes[3].images[0].get_array(), maps["ERM"][1])
    with pytest.raises(ValueError, match=r"maps\['ERM'\] must have shape"):
        sf.plot.saliency_maps(np.ones((3, 1, 4, 4)), maps)


@pytest.fixture
def fitted():
    frame = pd.DataFrame(np.exp(correlated(400, 3)), columns=["$a_{", "b", "_c"])
    yield sf.ess_path(sf.DWRRegressor(), frame, frame.prod(axis=1), min_ess=[0.5]), frame
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()  # fails if a name is read as a formula
    pyplot.close("all")


def test_figures_of_the_weights_show_the_reports_numbers(fitted):
    model, frame = fitted[0].estimators[1], fitted[1]
    expected = correlation(frame.to_numpy(), model.weights_)
    assert_close(
        sf.plot.correlations(model).axes[1].images[0].get_array().filled(1), expected, 1e-9
    )
    after = sf.plot.love(model.report()).axes[0].lines[1].get_xdata()
    assert_close(np.sort(after), np.sort(np.abs(expected[np.triu_indices(3, 1)])), 1e-9)
    axes = sf.plot.weights(model.weights_).axes[0]
    assert axes.patches[0].get_data().values.sum() == pytest.approx(100)
    assert f"{model.ess_:.1%}" in axes.get_title("left")


def test_a_heat_map_shows_pairs_that_were_not_to_be_decorrelated(fitted):
    frame = fitted[1]
    expected = np.corrcoef(frame.to_numpy().T)
    for groups, opacity in [([0, 0, 0], 1), ([0, 0, 1], 0.3)]:
        image = sf.plot.correlations(sf.Decorrelator(groups=groups).fit(frame)).axes[0].images[0]
        assert_close(image.get_array().filled(1), expected, 1e-9)
        assert np.broadcast_to(image.get_alpha(), (3, 3))[:, 1][[0, 2]].tolist() == [opacity, 1]


def test_figures_of_models(fitted):
    path, frame = fitted
    figure = sf.plot.coefficient_path(path)
    drawn = np.array([line.get_ydata() for line in figure.axes[0].lines[1:]])
    assert_close(np.sort(drawn[:, 1]), np.sort(path.coef[1] * frame.std(ddof=0)), 1e-9)
    assert "_c" in [text.get_text() for text in figure.legends[0].texts]
    errors = sf.metrics.environment_errors([0, 0, 0], [1, 2, 2], ["$", "q", "q"])
    assert list(sf.plot.environment_errors({"m": errors}).axes[0].lines[0].get_ydata()) == [1, 2]


@pytest.mark.parametrize(
    "name", ["correlations", "love", "weights", "environment_errors", "coefficient_path"]
)
def test_the_wrong_argument_is_explained(name):
    with pytest.raises(ValueError, match=r"must|Expected"):
        getattr(sf.plot, name)("text")
