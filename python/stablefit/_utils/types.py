"""Names for what users pass, and for objects of libraries that have no types of their own."""

import os
from collections.abc import Collection, Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]
Device: TypeAlias = "str | torch.device"
Groups: TypeAlias = Collection[Hashable] | None  # a label for each column
FilePath: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = "int | np.random.RandomState | None"
RandomSource: TypeAlias = "int | np.random.Generator | None"
# An array or a data frame of any library that narwhals reads. For a weigher, also a Stream.
TableLike: TypeAlias = Any
# A value for each row, in any container. With a Stream, a column's name.
VectorLike: TypeAlias = Any
Estimator: TypeAlias = Any  # scikit-learn's
Arrow: TypeAlias = Any  # pyarrow's arrays, batches, schemas and types
