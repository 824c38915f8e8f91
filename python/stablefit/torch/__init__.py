"""Stable learning for PyTorch: fast losses and ops, StableNet's weigher, and a trainer."""

from stablefit._utils.extras import require as _require

_require("torch", "torch", "stablefit.torch")

from stablefit.torch._context import style_statistics
from stablefit.torch._covariance import weighted_cov
from stablefit.torch._decorrelation import decorrelation_loss, rff_loss
from stablefit.torch._dgbr import DGBR
from stablefit.torch._fourier import rff, rff_projection
from stablefit.torch._hsic import hsic_loss
from stablefit.torch._saliency import saliency
from stablefit.torch._trainer import StableNetTrainer
from stablefit.torch._two_views import barlow_twins_loss, coral_loss, vicreg_loss
from stablefit.torch._weigher import StableNetWeigher

__all__ = [
    "DGBR",
    "StableNetTrainer",
    "StableNetWeigher",
    "barlow_twins_loss",
    "coral_loss",
    "decorrelation_loss",
    "hsic_loss",
    "rff",
    "rff_loss",
    "rff_projection",
    "saliency",
    "style_statistics",
    "vicreg_loss",
    "weighted_cov",
]
