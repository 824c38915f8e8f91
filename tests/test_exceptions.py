import ast
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.exceptions

import stablefit as sf
from support import correlated

X = correlated(200, 3)
FRAME = pd.DataFrame({"a": X[:, 0], "site": np.where(X[:, 1] > 0, "p", "q")})
CAUSES = {
    "BalanceWarning": lambda: sf.ConfounderBalancer(min_ess=0.99).fit(X, X[:, 0] > 0),
    "ColumnWarning": lambda: sf.Decorrelator().fit(pd.DataFrame(X).add_prefix("c")).weigh(X),
    "ConvergenceWarning": lambda: sf.Decorrelator(max_iter=1).fit(X),
    "DriftWarning": lambda: sf.Decorrelator().fit(X).drift(X + 5),
    "EstimateWarning": lambda: sf.TargetBalancer().fit(X[:4], target=X[:4]).estimate(X[:4, 0]),
    "InputWarning": lambda: sf.DVD().fit(X),
    "OverfitWarning": lambda: sf.Decorrelator().fit(correlated(30, 12)).weigh(correlated(5, 12)),
    "SelectionWarning": lambda: sf.StableSelector().fit(X[:6], X[:6, 0]),
    "UnseenLevelWarning": lambda: sf.Decorrelator().fit(FRAME).weigh(FRAME.assign(site="new")),
}


@pytest.mark.parametrize("name", CAUSES)
def test_a_class_can_be_made_fatal(name):
    category = getattr(sf.exceptions, name)
    with warnings.catch_warnings(action="ignore"), pytest.raises(category):
        warnings.simplefilter("error", category)
        CAUSES[name]()


def test_filters_on_the_standard_classes_catch_them():
    for name in sf.exceptions.__all__:
        assert issubclass(getattr(sf.exceptions, name), sf.exceptions.StablefitWarning)
    assert issubclass(sf.exceptions.StablefitWarning, UserWarning)
    assert issubclass(sf.exceptions.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning)
    assert issubclass(sf.exceptions.FallbackWarning, RuntimeWarning)


def test_no_code_filters_a_warning_by_its_text():
    sources = [path.read_text("utf-8") for path in Path(sf.__file__).parent.rglob("*.py")]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert "simplefilter" in used and "filterwarnings" not in used
