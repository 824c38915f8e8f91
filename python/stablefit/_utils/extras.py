"""Optional dependencies."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from torch import Tensor


def is_tensor(value: object) -> TypeGuard["Tensor"]:
    """Whether `value` is a torch tensor. It does not import torch: no tensor exists without it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def require(module: str, extra: str, user: str) -> None:
    """If `module` is absent, raise an ImportError: `user` needs it, and `extra` installs it."""
    if find_spec(module) is None:
        raise ImportError(
            f"{user} needs {module}. Install stablefit's {extra!r} extra: in its source folder, "
            f'pip install ".[{extra}]".',
            name=module,
        )
