"""What a run's figures depend on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

import stablefit as sf


def describe() -> dict[str, Any]:
    """Of the libraries that are loaded by now."""
    processor, versions = platform.machine(), {"python": platform.python_version()}
    with suppress(OSError, IndexError):
        text = Path("/proc/cpuinfo").read_text("utf-8")
        processor = re.findall(r"model name\s*: (.*)", text)[0]
        processor += " (family {}, model {})".format(
            *re.findall(r"(?:family|model)\s*: (\d+)", text)
        )
    for name in ("stablefit", "numpy", "scipy", "torch", "tabmat"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'default kernels')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    build = sf.build_info()
    return {"processor": processor, "versions": versions, "build": build, "blas": sorted(blas)}
