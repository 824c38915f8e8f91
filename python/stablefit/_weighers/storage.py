"""The saved weigher. The records' tags and field names are the format: renaming one needs a new
version, and a migration."""

import zipfile
from importlib import import_module
from typing import Any

import numpy as np

from stablefit._data.features import AffineMap, FourierMap, RankMap
from stablefit._data.schema import MAX_COLUMNS, Category, Reading, Schema
from stablefit._solvers.ratio import Encoder, RatioScore
from stablefit._solvers.weight_function import QuadraticScore, WeightFunction
from stablefit._utils.types import Estimator
from stablefit._utils.urls import open_binary
from stablefit._weighers import archive
from stablefit._weighers.balance import Balance
from stablefit._weighers.report import Report

_FORMAT, _VERSION = "stablefit.weigher", 2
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
    "balance": Balance,
}
_CLASSES = (
    "ConfounderBalancer",
    "DVD",
    "Decorrelator",
    "GlobalBalancer",
    "SRDO",
    "TargetBalancer",
    "VSR",
)


def saved_class(weigher: object) -> Any:
    """The weigher's own class, or for a user's subclass the one of ours that it extends."""
    ours = (kind for kind in type(weigher).__mro__ if kind.__module__.startswith("stablefit."))
    return next(kind for kind in ours if kind.__name__ in _CLASSES)


def save(path: archive.Path, name: str, options: dict[str, Any], fitted: dict[str, Any]) -> None:
    header = {"format": _FORMAT, "version": _VERSION, "class": name}
    archive.write(path, header, {"options": options, "fitted": fitted}, _RECORDS)


def load(path: archive.Path) -> Any:
    """Open a weigher that its ``save`` wrote. The file holds no pickle, and runs no code.

    Parameters
    ----------
    path : str, Path or URL

    Returns
    -------
    weigher

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.Decorrelator().fit(X).save("weigher.sf")
    >>> sf.load("weigher.sf").weigh(X[:3]).round(1)
    array([2.8, 2.7, 2. ])
    """
    with open_binary(path) as file:
        try:
            members = zipfile.ZipFile(file)
            header = archive.read_header(members)
            if header["format"] != _FORMAT:
                raise KeyError(header["format"])
            if header["version"] <= _VERSION:
                return _rebuild(
                    header["class"], archive.restore(members, header["state"], _RECORDS)
                )
        except Exception as error:  # damage can surface as any type
            raise ValueError(f"{path} is damaged, or is not a saved weigher.") from error
    raise ValueError(f"{path} has format version {header['version']}; upgrade stablefit.")


def _rebuild(name: str, state: dict[str, Any]) -> Any:
    """Version 1 lacks only options and fields that have defaults."""
    weigher = getattr(import_module("stablefit"), _CLASSES[_CLASSES.index(name)])(
        **state["options"]
    )
    for attribute in weigher._FITTED:
        if attribute in state["fitted"] or not hasattr(weigher, attribute):
            setattr(weigher, attribute, state["fitted"][attribute])
    for attribute in {"feature_names_in_", *weigher._PER_ROW} & state["fitted"].keys():
        setattr(weigher, attribute, state["fitted"][attribute])
    vars(weigher).update(dict.fromkeys(weigher._UNSAVED))
    _check_shapes(weigher)
    return weigher


def _check_shapes(weigher: Estimator) -> None:
    """The arrays must fit the columns, and each other: weigh one row to see."""
    report, schema, fitted = weigher._report, weigher._schema, vars(weigher)
    width, count, n_rows = len(report.names), len(schema.columns), len(fitted.get("weights_", ()))
    squares = report.correlation_before, report.correlation_after, report._targeted
    expected = [
        *((square, (width, width)) for square in squares),
        *((c.shares, (len(c.levels),)) for c in schema.categories if c),
        *((fitted.get(name), (n_rows,)) for name in weigher._PER_ROW),
        *((v, (v.size,)) for v in (report._basis, fitted.get("classes_")) if v is not None),
        *((v, (width,)) for v in (report.deviations, report.mean_before, report.mean_after)),
        (weigher._means, (len(schema.sources),)),
        (fitted.get("clusters_"), (count,)),
        (fitted.get("instability_"), (count, count)),
    ]
    if table := report.balance:
        expected += [(v, (len(table.names),)) for v in (table.smd_before, table.smd_after)]
        expected += [(v, (len(table.groups),)) for v in (table.ess_before, table.ess_after)]
    if isinstance(score := weigher._function.score, RatioScore):  # a row meets one fold's form
        side = 1 + score.inputs(np.zeros((1, width))).shape[1]
        expected += [(form, (side, side)) for form in score.models]
        if code := score.encoder:
            size = code.intercepts.size
            expected += [(code.intercepts, (size,)), (code.deviations, (size,))]
            expected += [(part, (len(part), size)) for part in (code.slopes, code.noise)]
    wrong = any(array is not None and array.shape != shape for array, shape in expected)
    if wrong or width > MAX_COLUMNS or weigher.n_features_in_ != count:
        raise ValueError("An array has the wrong shape.")
    score(np.zeros((1, width)))
