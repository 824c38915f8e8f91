"""The trainer's checkpoint: tensors and plain values, which load without running code."""

from pathlib import Path
from typing import Any

import torch

from stablefit._utils.atomic import atomic_write

_FORMAT, _VERSION = "stablefit.StableNetTrainer", 1


def save(path: Path, state: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        torch.save({"format": _FORMAT, "version": _VERSION, **state}, file)


def resume(path: Path | None, wanted: bool, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The state to go on from, or None for a fresh start."""
    if path is None:
        if wanted:
            raise ValueError("resume=True needs the trainer's checkpoint path.")
        return None
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        return None
    if not wanted:
        raise ValueError(f"{path} exists. Pass resume=True to go on from it, or remove it.")
    return load(path, settings)


def load(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Read a checkpoint, and refuse it unless it was made with these settings."""
    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # torch raises many types for a damaged file
            raise ValueError(f"{path} is damaged, or is not a checkpoint.") from error
    if not isinstance(state, dict) or state.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a checkpoint of StableNetTrainer.")
    if state["version"] > _VERSION:
        raise ValueError(f"{path} has format version {state['version']}; upgrade stablefit.")
    for name, value in settings.items():
        if state["settings"][name] != value:
            raise ValueError(
                f"{path} was made with other {name}: {_difference(state['settings'][name], value)}."
            )
    return state


def _difference(saved: Any, now: Any) -> str:
    if isinstance(saved, dict) and isinstance(now, dict):
        key = next(key for key in saved | now if saved.get(key) != now.get(key))
        return f"{key} is {_difference(saved.get(key), now.get(key))}"
    return f"{saved!r} there and {now!r} here"
