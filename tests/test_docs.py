import re
from pathlib import Path

import pytest

import stablefit as sf

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_and_print_a_result(page, capsys, monkeypatch, tmp_path):
    code = "\n".join(PAGES[page])
    if "import torch" in code:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    output = capsys.readouterr().out
    assert output and not re.search(r"\bnan\b", output)


def test_the_api_page_lists_every_public_name():
    pytest.importorskip("torch")
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    modules = ["baselines", "datasets", "distributed", "kernels", "metrics", "plot", "torch"]
    names = {name for module in [sf, *(getattr(sf, m) for m in modules)] for name in module.__all__}
    assert [name for name in names - {"__version__", *modules} if f"`{name}`" not in page] == []
