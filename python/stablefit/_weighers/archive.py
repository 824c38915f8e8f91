"""Plain values, arrays and known records in one zip file, which opens without running code.

`state.json` holds the tree. Each array in it is a .npy member, so `np.load` opens the file too.
"""

import dataclasses
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from stablefit._data.disk import row_blocks
from stablefit._utils.atomic import atomic_write
from stablefit._utils.types import Array

Path = str | os.PathLike[str]
_TREE = "state.json"


def write(
    path: Path, header: Mapping[str, object], state: object, records: Mapping[str, type]
) -> None:
    arrays: list[Array] = []
    tags = {kind: tag for tag, kind in records.items()}

    def plain(value: object) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"objects": plain(value.tolist())}
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": f"{len(arrays) - 1}.npy"}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": plain(list(value))}
        if isinstance(value, np.random.RandomState):
            return {"random_state": plain(value.get_state())}
        if isinstance(value, dict):
            return {"dict": {key: plain(item) for key, item in value.items()}}
        if type(value) in tags and dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            return {tags[type(value)]: {f.name: plain(getattr(value, f.name)) for f in fields}}
        raise ValueError(f"A {type(value).__name__} cannot be saved without pickle.")

    tree = json.dumps({**header, "state": plain(state)}, allow_nan=False)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), tree)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, fields)
                for (block,) in row_blocks(array):
                    member.write(block.tobytes())


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    return dict(json.loads(archive.read(_TREE)))


def restore(archive: zipfile.ZipFile, value: Any, records: Mapping[str, type]) -> Any:
    if isinstance(value, list):
        return [restore(archive, item, records) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        with archive.open(content) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            size = archive.getinfo(content).file_size
            if math.prod(shape) * dtype.itemsize != size - member.tell():
                raise ValueError(f"{content} does not hold an array of shape {shape}.")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)
    if isinstance(content, dict) and tag != "random_state":
        fields = {key: restore(archive, item, records) for key, item in content.items()}
        return fields if tag == "dict" else records[tag](**fields)
    content = restore(archive, content, records)
    if tag == "random_state":
        generator = np.random.RandomState()
        generator.set_state(content)
        return generator
    return (
        np.array(content, object)
        if tag == "objects"
        else {"tuple": tuple, "float": float}[tag](content)
    )
