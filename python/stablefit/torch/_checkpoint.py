"""The trainer's checkpoint: tensors and plain values, which load without running code.

Version 2 adds `offsets`, `best`, `scaler`, `steps` and further `settings` to version 1.
"""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stablefit._utils.atomic import atomic_write

_FORMAT, _VERSION = "stablefit.StableNetTrainer", 2
_SINCE_VERSION_1: dict[str, Any] = {"offsets": None, "best": None, "scaler": {}, "steps": 0}
# Version 1 kept NumPy scalars as they came.
_NUMPY: list[Any] = [np.dtype, np.float64().__reduce__()[0]]
_NUMPY += [type(np.dtype(code)) for code in np.typecodes["AllInteger"] + "?efdU"]
_UNSHARED = {"sync", "training", "verbose"}  # options that do not decide the result


def save(path: Path, state: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        torch.save({"format": _FORMAT, "version": _VERSION, **_plain(state)}, file)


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
    state = _load(path)
    _check_settings(path, state, _plain(settings))
    return _SINCE_VERSION_1 | state


def described(thing: object, values: dict[str, Any]) -> dict[str, Any]:
    """Its type, and those of its values that are options."""
    options = {
        key: value
        for key, value in values.items()
        if key not in _UNSHARED and "_" not in (key[0], key[-1]) and _is_option(_plain(value))
    }
    return {"type": type(thing).__name__, **options}


def _is_option(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_option, value))
    return isinstance(value, bool | int | float | str | Counter | None)


def _plain(value: Any) -> Any:
    """With Python's numbers for NumPy's, which a safe load refuses."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) in (dict, Counter):
        return type(value)({_plain(key): _plain(item) for key, item in value.items()})
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _load(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            if part := zipfile.ZipFile(file).testzip():  # torch writes checksums, and reads none
                raise zipfile.BadZipFile(f"{part} fails its checksum")
            file.seek(0)
            with torch.serialization.safe_globals(_NUMPY):
                state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises many types
            raise ValueError(f"{path} is damaged, or is not a checkpoint.") from error
    if not isinstance(state, dict) or state.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a checkpoint of StableNetTrainer.")
    if state["version"] > _VERSION:
        raise ValueError(f"{path} has format version {state['version']}; upgrade stablefit.")
    return state


def _check_settings(path: Path, state: dict[str, Any], settings: dict[str, Any]) -> None:
    saved, done = state["settings"], len(state["history"])
    if settings["epochs"] < done:
        raise ValueError(f"{path} has done {done} epochs, and epochs is {settings['epochs']}.")
    if state["version"] == 1 and settings["scheduler"].keys() - {"type", *state["scheduler"]}:
        raise ValueError(f"{path} was made with another scheduler.")
    if settings.pop("epochs") != saved["epochs"]:  # the schedule's length may follow
        settings["scheduler"] = {"type": settings["scheduler"]["type"]}
    for name, now in settings.items():
        there, subject = saved.get(name, now), ""
        if isinstance(there, dict) and isinstance(now, dict):
            # Versions of torch and of the format differ in the options that they record.
            keys = there | now if name == "parameters" else [key for key in now if key in there]
            key = next((key for key in keys if there.get(key) != now.get(key)), None)
            there, now, subject = there.get(key), now.get(key), f"{key} is "
        if there != now:
            raise ValueError(
                f"{path} was made with other {name}: {subject}{there!r} there and {now!r} here."
            )
