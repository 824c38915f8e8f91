"""The saved weigher. The records' tags and field names are the format: renaming one needs a new
version, and a migration."""

import zipfile
from typing import Any

from stablefit import _archive
from stablefit._features import AffineMap, FourierMap, RankMap
from stablefit._schema import Category, Reading, Schema
from stablefit._solvers.ratio import Encoder, RatioScore
from stablefit._solvers.weight_function import QuadraticScore, WeightFunction
from stablefit._weighers.report import Report

_FORMAT, _VERSION = "stablefit.weigher", 1
_RECORDS: dict[str, type] = {
    "affine_map": AffineMap,
    "rank_map": RankMap,
    "fourier_map": FourierMap,
    "quadratic_score": QuadraticScore,
    "ratio_score": RatioScore,
    "encoder": Encoder,
    "weight_function": WeightFunction,
    "category": Category,
    "reading": Reading,
    "schema": Schema,
    "report": Report,
}
# Each weigher enters itself here.
WEIGHERS: dict[str, Any] = {}


def save(path: _archive.Path, name: str, options: dict[str, Any], fitted: dict[str, Any]) -> None:
    header = {"format": _FORMAT, "version": _VERSION, "class": name}
    _archive.write(path, header, {"options": options, "fitted": fitted}, _RECORDS)


def load(path: _archive.Path) -> Any:
    """Open a weigher that its ``save`` wrote. The file holds no pickle, and runs no code.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    weigher
    """
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = _archive.read_header(archive)
            if header["format"] != _FORMAT:
                raise KeyError(header["format"])
            if header["version"] <= _VERSION:
                return _rebuild(
                    header["class"], _archive.restore(archive, header["state"], _RECORDS)
                )
        except Exception as error:  # damage can surface as any type
            raise ValueError(f"{path} is damaged, or is not a saved weigher.") from error
    raise ValueError(f"{path} has format version {header['version']}; upgrade stablefit.")


def _rebuild(name: str, state: dict[str, Any]) -> Any:
    weigher = WEIGHERS[name](**state["options"])
    for attribute in weigher._FITTED:
        setattr(weigher, attribute, state["fitted"][attribute])
    for attribute in {"feature_names_in_", *weigher._PER_ROW} & state["fitted"].keys():
        setattr(weigher, attribute, state["fitted"][attribute])
    return weigher
