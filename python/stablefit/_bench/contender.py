"""A user's own kernel, and the check that a contender computes what we do."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stablefit._bench.cases import Benchmark, Contender
from stablefit._bench.peers import Call
from stablefit._utils.types import Array

TOLERANCE = {"float32": 2e-3, "float64": 1e-8}  # relative to the result's largest entry


def load(spec: str) -> Callable[..., Any]:
    """The function that FILE:FUNCTION names. The file may import its neighbours."""
    file, _, name = spec.rpartition(":")
    path = Path(file)
    found = importlib.util.spec_from_file_location(f"contender_{path.stem}", path)
    if not (path.is_file() and found and found.loader):
        raise ValueError(f"--contender needs FILE:FUNCTION, with a Python file; got {spec!r}.")
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    _guarded(file, found.loader.exec_module, module)
    if not callable(function := getattr(module, name, None)):
        raise ValueError(f"{file} has no function {name!r}.")
    return function


def enter(spec: str, function: Callable[..., Any], benchmark: Benchmark) -> Contender:
    """It gets copies of the arguments, so that it cannot change the others' results."""

    def prepare(X: Array, w: Array) -> Call:
        assert benchmark.arguments is not None
        arguments = [array.copy("K") for array in benchmark.arguments(X, w)]
        return lambda: _guarded(spec, function, *arguments)

    return Contender(Path(spec).name, prepare)


def _guarded(name: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{name} raised {type(error).__name__}: {error}") from error


def check_agreement(ours: Any, theirs: Any, name: str, dtype: str) -> None:
    def fail(how: str) -> ValueError:
        return ValueError(
            f"{name} and stablefit disagree, so their times are not comparable: {how}."
        )

    parts = theirs if isinstance(theirs, tuple | list) else [theirs]
    if len(parts) != len(ours):
        raise fail(f"it should return {len(ours)} value(s), and returns {len(parts)}")
    for number, (mine, part) in enumerate(zip(ours, parts, strict=True), 1):
        try:
            other = np.asarray(part.detach() if hasattr(part, "detach") else part, np.float64)
        except (TypeError, ValueError):
            raise fail(f"value {number} is not an array of numbers") from None
        if other.shape != np.shape(mine):
            raise fail(f"value {number} should have shape {np.shape(mine)}, and has {other.shape}")
        error, size = np.abs(mine - other).max(), np.abs(mine).max()
        if not error <= TOLERANCE[dtype] * size + 1e-3 * np.finfo(dtype).eps:
            raise fail(f"value {number} is off by {error:.2g}, where its size is {size:.2g}")
