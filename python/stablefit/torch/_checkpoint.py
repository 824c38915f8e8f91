"""The trainer's checkpoint: tensors and plain values, which load without running code.

Version 2 adds `offsets`, `best`, `scaler`, `steps` and further `settings` to version 1.
"""

import pickle
import zipfile
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from stablefit._utils import formats, urls
from stablefit._utils.atomic import atomic_write
from stablefit.torch._settings import Settings, difference, without_numpy

Record = dict[str, float]  # an epoch's "loss", "ess" and perhaps "validation"


class RunState(TypedDict):
    model: dict[str, Tensor]
    scaler: dict[str, float]
    generators: list[Tensor]  # of every rank's loader
    seed: int
    history: list[Record]
    best: dict[str, Tensor] | None  # the model at the best epoch
    steps: int


class ScheduleState(TypedDict):
    optimizer: dict[str, object]
    scheduler: dict[str, object]


class WeightingState(TypedDict):
    weigher: dict[str, Tensor] | None
    weights: Tensor | None
    offsets: Tensor | None


class Checkpoint(RunState, ScheduleState, WeightingState):
    """The file holds these keys, after those of `formats.header`."""

    settings: Settings


_FORMAT, _VERSION = "stablefit.StableNetTrainer", 2
_DEFAULTS_FOR_VERSION_1: dict[str, object] = {
    "offsets": None,
    "best": None,
    "scaler": {},
    "steps": 0,
}
# Version 1 stored NumPy scalars unconverted, so loading it must allow what their pickles name.
_NUMPY_GLOBALS: list[Any] = [np.dtype, np.float64().__reduce__()[0]]
_NUMPY_GLOBALS += [type(np.dtype(code)) for code in np.typecodes["AllInteger"] + "?efdU"]


def save(path: str, checkpoint: Checkpoint) -> None:
    with atomic_write(path) as file:
        torch.save({**formats.header(_FORMAT, _VERSION), **without_numpy(checkpoint)}, file)


def starting_point(
    location: str | None, resume: bool, settings: Settings, random_state: int | None
) -> Checkpoint | None:
    """The checkpoint to resume from, or None for a fresh start."""
    if location is None:
        if resume:
            raise ValueError("resume=True needs the trainer's checkpoint path.")
        return None
    if not _prepare_place(location):
        return None
    path = urls.shown(location)
    if not resume:
        raise ValueError(f"{path} exists. Pass resume=True to go on from it, or remove it.")
    saved, version = _load(location, path)
    _check_settings(path, saved, version, without_numpy(settings))
    if random_state is not None and random_state != saved["seed"]:
        raise ValueError(
            f"{path} was made with other random_state: "
            f"{saved['seed']} there and {random_state} here."
        )
    return saved


def _prepare_place(location: str) -> bool:
    """Make its local folder, or reach its store. Returns whether the checkpoint exists."""
    if urls.is_url(location):
        store, path = urls.locate(location)
        with urls.explaining(location):
            return bool(store.exists(path))
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    return Path(location).exists()


def _load(location: str, path: str) -> tuple[Checkpoint, int]:
    """The checkpoint with every key of the present format, and the version that it was saved in."""
    with urls.open_binary(location) as file:
        try:
            if member := zipfile.ZipFile(file).testzip():  # torch writes checksums, and reads none
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            file.seek(0)
            with torch.serialization.safe_globals(_NUMPY_GLOBALS):
                content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} holds more than tensors and plain values. If a module's extra state is of "
                "a class of yours, allow that with torch.serialization.add_safe_globals."
            ) from error
        except Exception as error:  # a damaged file raises many types
            raise ValueError(f"{path} is damaged, or is not a checkpoint.") from error
    is_checkpoint = isinstance(content, dict) and content.get("format") == _FORMAT
    if not is_checkpoint:
        raise ValueError(f"{path} is not a checkpoint of StableNetTrainer.")
    if content["version"] > _VERSION:
        raise formats.too_new(path, content)
    for key, default in _DEFAULTS_FOR_VERSION_1.items():
        content.setdefault(key, default)
    return content, content["version"]


def _check_settings(path: str, saved: Checkpoint, version: int, settings: Settings) -> None:
    epochs_done = len(saved["history"])
    if settings["epochs"] < epochs_done:
        raise ValueError(
            f"{path} has done {epochs_done} epochs, and epochs is {settings['epochs']}."
        )
    # Version 1 has no settings of the scheduler, so its state has to show what kind it was.
    if version == 1 and settings["scheduler"].keys() - {"type", *saved["scheduler"]}:
        raise ValueError(f"{path} was made with another scheduler.")
    must_match = {name: value for name, value in settings.items() if name != "epochs"}
    if settings["epochs"] != saved["settings"]["epochs"]:  # the scheduler's length may follow
        must_match["scheduler"] = {"type": settings["scheduler"]["type"]}
    for name, here in must_match.items():
        there = saved["settings"].get(name, here)
        if detail := difference(there, here, same_keys=name in ("parameters", "loss")):
            raise ValueError(f"{path} was made with other {name}: {detail}.")
