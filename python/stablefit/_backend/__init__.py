"""The compiled modules: `_native` for the CPU, and `cuda`, which imports torch on first use."""

import os

from stablefit._backend import _native

if _forced := os.environ.get("STABLEFIT_SIMD"):
    try:
        _native.select_simd(_forced.lower())
    except ValueError as error:
        raise ValueError(f"STABLEFIT_SIMD: {error}") from None
