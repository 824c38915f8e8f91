"""The manual's examples and the docstrings' examples print what they show."""

import re
import types
from importlib import import_module
from importlib.util import find_spec

import pytest

import stablefit as sf
from manual import DOCS, check_docstring, examples

# Spark's page and docstrings run in tests/spark, which has a session.
PAGES = [page for page in examples.pages() if page.name != "spark.md"]
NEEDS = {"distributed": "torch", "spark": "pyspark", "torch": "torch"}
MODULES = ["baselines", "datasets", "exceptions", "kernels", "metrics", "plot", *NEEDS]
INSTALLED = [name for name in MODULES if find_spec(NEEDS.get(name, "numpy"))]
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in [sf, *(import_module(f"stablefit.{name}") for name in INSTALLED)]
    for name in module.__all__
    if not isinstance(value := getattr(module, name), types.ModuleType | str)
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(DOCS.parent)))
def test_a_page_shows_what_its_examples_print(page, monkeypatch, tmp_path):
    for name in re.findall(r"^(?:import|from) (torch|transformers)", page.read_text("utf-8"), re.M):
        pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    assert examples.outdated(page) == [], "Run docs/run_examples.py on this page."


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("ESS   61.9%,\nmean -0.01 of 1,000", True),
        ("ESS 72.4%, mean +0.00 of 1,000", False),
        ("ESS 62.4%, mean +0.10 of 1,000", False),
        ("ESS 62.4%, mean nan of 1,000", False),
        ("ESS 62.4%, median +0.00 of 1,000", False),
        ("", False),
    ],
)
def test_an_output_may_differ_only_by_rounding(printed, agrees):
    assert examples.agree("ESS 62.4%, mean +0.00 of 1,000", printed) is agrees


@pytest.mark.parametrize("name", [name for name in PUBLIC if ".spark." not in name])
def test_every_public_name_has_an_example_that_prints_what_it_shows(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    check_docstring(
        PUBLIC[name], **({"torch": import_module("torch")} if ".torch." in name else {})
    )


def test_the_reference_lists_every_public_name():
    pages = (page.read_text("utf-8") for page in DOCS.glob("reference/*.rst"))
    listed = {name for text in pages for name in re.findall(r"^   ~?(stablefit\.\S+)$", text, re.M)}
    assert PUBLIC.keys() - listed == set()
