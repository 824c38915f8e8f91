"""A user's own kernel, and the check that a contender computes what we do."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stablefit._bench.cases import Benchmark, Contender
from stablefit._bench.peers import Call, Rows
from stablefit._utils.extras import is_tensor
from stablefit._utils.messages import counted
from stablefit._utils.types import Array

# For each precision: a tolerance relative to the result's largest entry, and an absolute one.
TOLERANCE = {"bfloat16": (0.1, 1e-10), "float32": (2e-3, 1e-10), "float64": (1e-8, 2e-19)}


def load(spec: str) -> Callable[..., object]:
    """The function that FILE:FUNCTION names. The file may import its neighbours."""
    file, _, name = spec.rpartition(":")
    path = Path(file)
    found = importlib.util.spec_from_file_location(f"contender_{path.stem}", path)
    if not (path.is_file() and found and found.loader):
        raise ValueError(f"--contender needs FILE:FUNCTION, with a Python file; got {spec!r}.")
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        raise ValueError(f"{file} has no function {name!r}.")
    return function


def enter(spec: str, benchmark: Benchmark) -> Contender:
    """The user's function as a contender. Its file is loaded when it is first prepared."""

    def prepare(X: Rows, w: Rows) -> Call:
        assert benchmark.adopt is not None
        return benchmark.adopt(load(spec), X, w)

    return Contender(Path(spec).name, prepare, is_guest=True)


def _as_array(value: object) -> Array:
    return np.asarray(value.detach().cpu().double() if is_tensor(value) else value, np.float64)


class DisagreementError(ValueError):
    pass


def check_agreement(
    ours: Sequence[object], theirs: object, dtype: str, tolerance: float | None = None
) -> None:
    """Raise an error unless a contender returned our values, to rounding or within `tolerance`."""

    def fail(how: str) -> DisagreementError:
        return DisagreementError(f"it disagrees with stablefit: {how}")

    values = theirs if isinstance(theirs, tuple | list) else [theirs]
    if len(values) != len(ours):
        raise fail(f"it should return {counted(len(ours), 'value')}, and returns {len(values)}")
    for number, (our_value, their_value) in enumerate(zip(ours, values, strict=True), 1):
        try:
            mine, other = _as_array(our_value), _as_array(their_value)
        except (TypeError, ValueError):
            raise fail(f"value {number} is not an array of numbers") from None
        if other.shape != np.shape(mine):
            raise fail(f"value {number} should have shape {np.shape(mine)}, and has {other.shape}")
        error, size = np.abs(mine - other).max(), np.abs(mine).max()
        relative, absolute = TOLERANCE[dtype]
        if not error <= (tolerance or relative) * size + absolute:
            raise fail(f"value {number} is off by {error:.2g}, where its size is {size:.2g}")
