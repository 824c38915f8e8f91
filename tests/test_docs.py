import doctest
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import stablefit as sf

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", [page for page in PAGES if page != "spark.md"])  # see tests/spark
def test_examples_run_and_print_a_result(page, capsys, monkeypatch, tmp_path):
    code = "\n".join(PAGES[page])
    if "import torch" in code:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})
    output = capsys.readouterr().out
    assert output and not re.search(r"\bnan\b", output)


MODULES = [
    "baselines",
    "datasets",
    "distributed",
    "exceptions",
    "kernels",
    "metrics",
    "plot",
    "torch",
]
IMPORTABLE = [m for m in MODULES if find_spec("torch") or m not in ("distributed", "torch")]
EXAMPLES = {
    f"{module.__name__}.{name}": text
    for module in [sf, *(getattr(sf, m) for m in IMPORTABLE)]
    for name in module.__all__
    if ">>>" in (text := getattr(module, name).__doc__ or "")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstring_example_prints_what_it_shows(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "sf": sf} | ({"torch": __import__("torch")} if ".torch." in name else {})
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_every_weigher_and_estimator_has_an_example():
    classes = [name for name in sf.__all__ if isinstance(getattr(sf, name), type)]
    assert [name for name in classes if f"stablefit.{name}" not in EXAMPLES] == []


def test_the_api_page_lists_every_public_name():
    pytest.importorskip("torch")
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = {name for module in [sf, *(getattr(sf, m) for m in MODULES)] for name in module.__all__}
    assert [name for name in names - {"__version__", *MODULES} if f"`{name}`" not in page] == []
