from typing import Any

from numpy.typing import NDArray

from stablefit._backend.packed import Packed

_Array = NDArray[Any]

COMPILER: str
KNOTS: int

def available_simd() -> list[str]: ...
def active_simd() -> str: ...
def select_simd(name: str) -> None: ...
def max_threads() -> int: ...
def threading_layer() -> str: ...
def weighted_cov(x: _Array, w: _Array, out: _Array) -> None: ...
def decorrelation(
    x: _Array,
    w: _Array,
    groups: _Array | None,
    pair_weights: _Array | None,
    grad_w: _Array | None,
    grad_x: _Array | None,
) -> float: ...
def rff_loss(
    x: _Array,
    w: _Array,
    frequencies: _Array,
    phases: _Array,
    grad_w: _Array | None,
    grad_x: _Array | None,
) -> float: ...
def weighted_moments(x: _Array | Packed, w: _Array | None, map: object) -> _Array: ...
def row_scores(x: _Array | Packed, map: object, form: _Array) -> _Array: ...
def dual_pass(
    x: _Array | Packed, base: _Array | None, map: object, form: _Array, low: float, high: float
) -> tuple[_Array, float]: ...
def features(x: _Array, map: object) -> _Array: ...
def rff(x: _Array, frequencies: _Array, phases: _Array, out: _Array) -> None: ...
def rff_grad(
    x: _Array, frequencies: _Array, phases: _Array, grad_output: _Array
) -> tuple[_Array, _Array, _Array]: ...
def weigh_batch(
    x: _Array,
    memory_weights: _Array,
    frequencies: _Array,
    phases: _Array,
    min_ess: float,
    low: float,
    high: float,
    max_iter: int,
) -> tuple[_Array, float, float]: ...
def mixture_pass(x: _Array, w: _Array | None, forms: _Array) -> tuple[_Array, float]: ...
def descend(
    q: _Array, min_ess: float, low: float, high: float, max_iter: int
) -> tuple[_Array, float, float]: ...
