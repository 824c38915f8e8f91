"""Runs the examples of the manual and of the docstrings."""

import doctest
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np

import stablefit as sf

DOCS = Path(__file__).parents[1] / "docs"
examples = SimpleNamespace(**runpy.run_path(str(DOCS / "run_examples.py")))


def check_docstring(documented, **names):
    names = {"np": np, "sf": sf, **names}
    test = doctest.DocTestParser().get_doctest(documented.__doc__, names, "docstring", None, 0)
    assert any(example.want for example in test.examples), "It needs an example with a result."
    assert doctest.DocTestRunner().run(test).failed == 0
    plt.close("all")
