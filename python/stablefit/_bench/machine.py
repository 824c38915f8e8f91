"""What a run's figures depend on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

import stablefit as sf
from stablefit._bench.records import Machine


def describe(device: str) -> Machine:
    """The processor or the GPU, the versions, and the BLAS libraries loaded so far."""
    processor, versions = platform.machine(), {"python": platform.python_version()}
    with suppress(OSError, IndexError):
        text = Path("/proc/cpuinfo").read_text("utf-8")
        processor = re.findall(r"model name\s*: (.*)", text)[0]
        processor += " (family {}, model {})".format(
            *re.findall(r"(?:family|model)\s*: (\d+)", text)
        )
    if device.startswith("cuda"):
        import torch

        processor = torch.cuda.get_device_name(device)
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
