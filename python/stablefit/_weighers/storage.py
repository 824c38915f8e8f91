"""The saved weigher. The records' tags and field names are the format: renaming one needs a new
version, and a migration."""

import zipfile
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from stablefit._backend import _native
from stablefit._data.features import AffineMap, FourierMap, RankMap
from stablefit._data.schema import MAX_COLUMNS, Category, MissingCounts, Reading, Schema
from stablefit._solvers.ratio import Encoder, RatioScore
from stablefit._solvers.weight_function import QuadraticScore, WeightFunction
from stablefit._utils import formats
from stablefit._utils.types import Estimator
from stablefit._utils.urls import open_binary, shown
from stablefit._weighers import archive
from stablefit._weighers.balance import Balance
from stablefit._weighers.cells import Cells
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.report import Report

if TYPE_CHECKING:
    from stablefit._weighers.base import Weigher

_FORMAT, _VERSION = "stablefit.weigher", 3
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
    "drift_reference": DriftReference,
    "missing_counts": MissingCounts,
    "cells": Cells,
}
_DEFINED: dict[str, type["Weigher"]] = {}  # every class of weigher that has been imported, by name


def register(kind: type["Weigher"]) -> None:
    _DEFINED[kind.__name__] = kind


def saved_class(weigher: "Weigher") -> type["Weigher"]:
    """The weigher's own class, or for a subclass of a public weigher that public one."""
    kind = type(weigher)
    for ancestor in kind.__mro__:
        if _class_named(ancestor.__name__) is ancestor and _is_public(ancestor.__name__):
            return ancestor
    if _is_public(kind.__name__):
        raise ValueError(f"This weigher would load as stablefit's {kind.__name__}. Rename it.")
    return kind


def _is_public(name: str) -> bool:
    return name in import_module("stablefit").__all__


def _class_named(name: str) -> type["Weigher"] | None:
    """A file never causes an import outside stablefit."""
    if not _is_public(name):
        return _DEFINED.get(name)
    kind = getattr(import_module("stablefit"), name)  # which imports it, and so registers it
    return kind if name in _DEFINED else None


def save(
    path: archive.Path, name: str, options: dict[str, object], fitted: dict[str, object]
) -> None:
    header = formats.header(_FORMAT, _VERSION) | {"class": name}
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
    label = shown(path)
    with open_binary(path) as file:
        try:
            members = zipfile.ZipFile(file)
            header = archive.read_header(members)
            if header["format"] != _FORMAT:
                raise KeyError(header["format"])
            is_readable, kind = header["version"] <= _VERSION, _class_named(header.get("class", ""))
            if is_readable and kind is not None:
                return _rebuild(kind, archive.restore(members, header["state"], _RECORDS))
        except Exception as error:  # damage can surface as any type
            raise ValueError(f"{label} is damaged, or is not a saved weigher.") from error
    if is_readable:
        raise ValueError(
            f"{label} holds a weigher of the class {header.get('class')!r}, which is unknown here. "
            "Import the module that defines it first. If there is none, the file is damaged."
        )
    raise formats.too_new(label, header)


def _rebuild(kind: type["Weigher"], state: dict[str, dict[str, object]]) -> "Weigher":
    """Earlier versions lack only options and fields that have defaults."""
    weigher = kind(**state["options"])
    for attribute in weigher._FITTED:
        if attribute in state["fitted"] or not hasattr(weigher, attribute):
            setattr(weigher, attribute, state["fitted"][attribute])
    for attribute in {"feature_names_in_", *weigher._PER_ROW} & state["fitted"].keys():
        setattr(weigher, attribute, state["fitted"][attribute])
    for attribute in weigher._UNSAVED:
        setattr(weigher, attribute, None)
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
    if reference := report._reference:
        expected += [(reference.variances, (width,))]
        expected += [(reference.correlation_before, (width, width))]
        expected += [(reference.correlation_after, (width, width))]
        _native.features(np.zeros((1, width)), reference.features)
    if counts := schema.missing_counts:
        expected += [(counts.by_column, (count,))]
    for cells in fitted.get("_cells", ()):
        expected += [(cells.columns, (len(cells.levels), cells.values.shape[1]))]
        cells.indicators(np.zeros((1, len(schema.sources))))
    if table := report.balance:
        expected += [(v, (len(table.names),)) for v in (table.smd_before, table.smd_after)]
        expected += [(v, (len(table.groups),)) for v in (table.ess_before, table.ess_after)]
    if isinstance(score := weigher._function.score, RatioScore):  # a row meets one fold's form
        side = 1 + score.inputs(np.zeros((1, width))).shape[1]
        expected += [(form, (side, side)) for form in score.models]
        if code := score.encoder:
            size = code.intercepts.size
            expected += [(code.intercepts, (size,)), (code.deviations, (size,))]
            expected += [(array, (len(array), size)) for array in (code.slopes, code.noise)]
    wrong = any(array is not None and array.shape != shape for array, shape in expected)
    if wrong or width > MAX_COLUMNS or weigher.n_features_in_ != count:
        raise ValueError("An array has the wrong shape.")
    score(np.zeros((1, width)))
