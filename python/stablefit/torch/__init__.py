"""Stable learning for PyTorch: differentiable ops, StableNet's weigher, and a trainer."""

from stablefit._utils.extras import require as _require

_require("torch", "torch", "stablefit.torch")

from stablefit.torch._context import style_statistics
from stablefit.torch._dgbr import DGBR
from stablefit.torch._ops import decorrelation_loss, rff, rff_loss
from stablefit.torch._saliency import saliency
from stablefit.torch._trainer import StableNetTrainer
from stablefit.torch._weigher import StableNetWeigher

__all__ = [
    "DGBR",
    "StableNetTrainer",
    "StableNetWeigher",
    "decorrelation_loss",
    "rff",
    "rff_loss",
    "saliency",
    "style_statistics",
]
