import re
from pathlib import Path

import stablefit as sf

LAYERS = [
    "_native _validation _extras _progress _display _atomic _cuda kernels _runtime",
    "_team _torch_team _disk _archive _rows _features _schema _table datasets metrics",
    "_solvers _io _stream",
    "_weighers",
    "_estimators baselines",
    "torch distributed plot",
    "_bench _cli __init__ __main__",
]


def test_imports_go_one_way():
    level = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    root, upward = Path(sf.__file__).parent, []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        imported = re.findall(r"from stablefit(?:\.| import )(\w+)", path.read_text("utf-8"))
        upward += [(path.name, name) for name in imported if level[name] > level[own]]
    assert upward == []
