"""The values that a fit is given. Rank weights would not show a wrong scale or decimal mark."""

import numpy as np
import pandas as pd

import stablefit as sf
from stablefit._io.options import FitColumns


def table_of(source, y=None, sample_weight=None, **options):
    stream = source if isinstance(source, sf.Stream) else sf.Stream(source, **options)
    return stream._learn("error", FitColumns(y, sample_weight), stream._comm)


def matrix_of(source, **options):
    return np.asarray(table_of(source, **options).rows.X[:])


def one_hot(table):
    """The matrix that a frame should give, made without the encoder. Levels are sorted."""
    frame = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else pd.get_dummies(column)
        for _, column in frame.items()
    ]
    return np.column_stack(columns).astype(np.float64)


def assert_reads(source, expected, tolerance=1e-13, **options):
    """Each value is compared on its own, so that a small column counts as much as a large one."""
    expected = expected if isinstance(expected, np.ndarray) else one_hot(expected)
    matrix = matrix_of(source, **options)
    assert matrix.shape == expected.shape
    np.testing.assert_allclose(matrix, expected, rtol=tolerance)
