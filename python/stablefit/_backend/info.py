"""Which compiled code runs."""

from typing import Any

from stablefit._backend import _native, cuda
from stablefit._utils.formats import RELEASE

__version__ = RELEASE


def build_info() -> dict[str, Any]:
    """Describe the compiled code in use.

    Returns
    -------
    dict
        ``version``, ``compiler``, ``simd`` (the path in use; the environment variable
        ``STABLEFIT_SIMD`` forces one), ``simd_available``, ``threads``, ``threading``, and
        ``cuda``: whether the CUDA kernels were ``built``, and for the ``devices`` used so far,
        whether they run them or plain torch ops.

    Examples
    --------
    >>> sf.build_info()["simd"] in {"baseline", "avx2", "avx512", "neon"}
    True
    """
    return {
        "version": __version__,
        "compiler": _native.COMPILER,
        "simd": _native.active_simd(),
        "simd_available": _native.available_simd(),
        "threads": _native.max_threads(),
        "threading": _native.threading_layer(),
        "cuda": cuda.info(),
    }
