import numpy as np
import pytest
from matplotlib import pyplot

import stablefit as sf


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
