"""A Spark session on the loopback address, and frames with chosen partitions."""

import os
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from support import correlated, uneven_weights

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
# The executors unpickle the weigher of `documented_weigher`.
_PATHS = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
}


def sorted_table(n):
    """Sorted by `a`, so that no partition is like another, and the first lacks a level."""
    X = correlated(n, 6)
    order = np.argsort(X[:, 0])
    X = X[order]
    columns = {
        "a": X[:, 0],
        "b.x": X[:, 1],
        "B `c`": X[:, 2] > 0,
        "site": np.array(["NA", "q", "r"])[np.digitize(X[:, 0] + X[:, 3] / 4, [-1, 1])],
        "arm": np.where(X[:, 1] + 3 * uneven_weights(n, seed=2) > 3.5, "drug", "none"),
        "w": uneven_weights(n),
    }
    return pa.table(columns)


def partitioned(spark, table, cuts):
    """One partition between each two cuts, in order."""
    plain = table.rename_columns([f"c{j}" for j in range(table.num_columns)])
    schema = spark.createDataFrame(plain[:1]).schema
    parts = [plain[start:end] for start, end in pairwise([0, *cuts, len(table)])]

    def own(batches):
        for batch in batches:
            for number in batch[0].to_pylist():
                yield from parts[number].to_batches()

    frame = spark.range(len(parts), numPartitions=len(parts)).mapInArrow(own, schema)
    return frame.toDF(*table.column_names)
