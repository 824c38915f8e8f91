"""The weigher of docs/architecture.md. Ranks and Spark try it among their own tests."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import stablefit as sf
from documented_weigher import SOURCE, AnchorDecorrelator
from reference.decorrelation import correlation
from support import assert_close, correlated, run_python

FRAME = pd.DataFrame(correlated(600, 3), columns=list("abc"))


def test_it_is_short_and_does_its_job():
    assert len(SOURCE.splitlines()) < 60
    weigher = clone(AnchorDecorrelator(anchor="b", features="linear", min_ess=0.3)).fit(FRAME)
    assert np.abs(correlation(FRAME, weigher.weights_)[1, [0, 2]]).max() < 0.01
    assert {pair[:2] for pair in weigher.report().worst_pairs()} == {("a", "b"), ("b", "c")}
    with pytest.raises(ValueError, match="anchor names 'z', which is not a column"):
        AnchorDecorrelator(anchor="z").fit(FRAME)
    with pytest.raises(ValueError, match="anchor must be"):
        AnchorDecorrelator(anchor=0).fit(FRAME)


def test_it_reads_files_and_is_saved(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    weigher = AnchorDecorrelator(anchor="a").fit(tmp_path / "rows.csv")
    assert_close(weigher.weights_, clone(weigher).fit(FRAME).weights_, 1e-9)
    weigher.save(tmp_path / "w.sf")
    loaded = sf.load(tmp_path / "w.sf")
    assert repr(loaded) == "AnchorDecorrelator(anchor='a')"
    assert_close(loaded.weigh(FRAME), weigher.weights_, 1e-9)
    elsewhere = run_python(f"import stablefit; stablefit.load({str(tmp_path / 'w.sf')!r})")
    assert "'AnchorDecorrelator', which is unknown here. Import" in elsewhere.stderr


def test_it_cannot_be_saved_under_a_public_weighers_name(tmp_path):
    impostor = type("DVD", (AnchorDecorrelator,), {})
    with pytest.raises(ValueError, match="would load as stablefit's DVD"):
        impostor(anchor="a").fit(FRAME).save(tmp_path / "w.sf")
