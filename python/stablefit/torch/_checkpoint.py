"""The trainer's checkpoint: tensors and plain values, which load without running code.

Version 2 adds `offsets`, `best`, `scaler`, `steps` and further `settings` to version 1.
"""

import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from stablefit._utils.atomic import atomic_write

Record = dict[str, float]  # an epoch's "loss", "ess" and perhaps "validation"


class Settings(TypedDict):
    """What decides a run's result. A run resumes only if these are the same, but for `epochs`."""

    optimizer: dict[str, object]
    sample_weight: str | None  # a checksum
    task: str
    weighting: str
    epochs: int
    data: dict[str, int | None]
    parameters: dict[str, list[int]]  # their shapes
    scheduler: dict[str, object]
    scheduler_interval: str
    weigher: dict[str, object]
    context_layers: Sequence[str] | None
    validation: str | None  # the figure that is monitored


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
    """The file holds these keys, and `format` and `version`."""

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
_IRRELEVANT_OPTIONS = {"sync", "training", "verbose"}  # they do not decide the result


def save(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(path) as file:
        torch.save({"format": _FORMAT, "version": _VERSION, **_without_numpy(checkpoint)}, file)


def starting_point(path: Path | None, resume: bool, settings: Settings) -> Checkpoint | None:
    """The checkpoint to resume from, or None for a fresh start."""
    if path is None:
        if resume:
            raise ValueError("resume=True needs the trainer's checkpoint path.")
        return None
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        return None
    if not resume:
        raise ValueError(f"{path} exists. Pass resume=True to go on from it, or remove it.")
    saved, version = _load(path)
    _check_settings(path, saved, version, _without_numpy(settings))
    return saved


def describe_options(owner: object, values: Mapping[str, object]) -> dict[str, object]:
    """For `Settings`: the owner's type, and those values that are neither private nor fitted."""
    options = {
        name: value
        for name, value in values.items()
        if name not in _IRRELEVANT_OPTIONS
        and not (name.startswith("_") or name.endswith("_"))
        and _is_plain(_without_numpy(value))
    }
    return {"type": type(owner).__name__, **options}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | Counter | None)


def _without_numpy(value: Any) -> Any:
    """The same, with Python's numbers in place of NumPy's, which a safe load refuses."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    kind = type(value)
    if kind in (dict, Counter):
        return kind({_without_numpy(key): _without_numpy(item) for key, item in value.items()})
    return kind(map(_without_numpy, value)) if kind in (list, tuple) else value


def _load(path: Path) -> tuple[Checkpoint, int]:
    """The checkpoint with every key of the present format, and the version that it was saved in."""
    with path.open("rb") as file:
        try:
            if member := zipfile.ZipFile(file).testzip():  # torch writes checksums, and reads none
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            file.seek(0)
            with torch.serialization.safe_globals(_NUMPY_GLOBALS):
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises many types
            raise ValueError(f"{path} is damaged, or is not a checkpoint.") from error
    is_checkpoint = isinstance(content, dict) and content.get("format") == _FORMAT
    if not is_checkpoint:
        raise ValueError(f"{path} is not a checkpoint of StableNetTrainer.")
    if content["version"] > _VERSION:
        raise ValueError(f"{path} has format version {content['version']}; upgrade stablefit.")
    for key, default in _DEFAULTS_FOR_VERSION_1.items():
        content.setdefault(key, default)
    return content, content["version"]


def _check_settings(path: Path, saved: Checkpoint, version: int, settings: Settings) -> None:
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
        if difference := _difference(there, here, same_keys=name == "parameters"):
            raise ValueError(f"{path} was made with other {name}: {difference}.")


def _difference(there: object, here: object, same_keys: bool) -> str | None:
    """In words, the first difference between a saved setting and the present one.

    Unless `same_keys` is set, dicts are compared only on the keys that both have, because versions
    of torch and of the format differ in the options that they record.
    """
    if not (isinstance(there, dict) and isinstance(here, dict)):
        return f"{there!r} there and {here!r} here" if there != here else None
    for key in there | here if same_keys else [key for key in here if key in there]:
        if there.get(key) != here.get(key):
            return f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
    return None
