"""Print pip constraints that hold each dependency to the lowest version that we allow."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["io"] + extras["plot"]:
    print(requirement.replace(">=", "=="))
