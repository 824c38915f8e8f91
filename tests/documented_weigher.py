"""The new weigher of docs/architecture.md, run from that page."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
SOURCE = re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)[0]
_defined = {"__name__": __name__}
exec(SOURCE, _defined)
AnchorDecorrelator = _defined["AnchorDecorrelator"]
