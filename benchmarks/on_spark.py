"""A fit and the weights on Spark, beside Spark's own correlation matrix of the same table.

python benchmarks/on_spark.py FOLDER

FOLDER needs about 2 GB. Two executors run as processes of their own, so that the driver's memory,
Python's and Java's peaks added up, is the driver's alone. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyspark.ml.feature import VectorAssembler
from pyspark.ml.stat import Correlation
from pyspark.sql import SparkSession

import stablefit as sf

SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "512m",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def peak_megabytes(process):
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(spark, path):
    frame, weigher, context = (
        spark.read.parquet(str(path)),
        sf.Decorrelator(verbose=False),
        spark.sparkContext,
    )
    context.setJobGroup(path.name, "fit")
    fit = timed(lambda: sf.spark.fit(weigher, frame))
    jobs = len(context.statusTracker().getJobIdsForGroup(path.name))
    weigh = timed(lambda: sf.spark.weigh(weigher, frame).write.format("noop").mode("append").save())
    vectors = VectorAssembler(inputCols=frame.columns, outputCol="row").transform(frame)
    peer = timed(lambda: Correlation.corr(vectors, "row").collect())
    driver = peak_megabytes("self") + peak_megabytes(context._gateway.proc.pid)
    return (
        f"{weigher.n_iter_} | {jobs} | {fit:.1f} | {weigh:.1f} | {peer:.1f} | "
        f"{(fit + weigh) / peer:.1f} | {driver:.0f}"
    )


def write(path, n_rows):
    """In a process of its own, whose memory is not the driver's."""
    code = f"import scale; scale.write_parquet({str(path)!r}, {n_rows})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    options = parser.parse_args()
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = SparkSession.builder.master("local-cluster[2, 1, 1024]").config(map=SETTINGS)
    with builder.getOrCreate() as spark, tempfile.TemporaryDirectory(dir=options.folder) as folder:
        spark.sparkContext.setLogLevel("ERROR")
        print(
            "| rows | solver's passes | jobs | fit, s | weigh, s | `corr`, s | ratio | driver, MB |"
        )
        print("|---" * 8 + "|")
        for number, n_rows in enumerate([2_000_000, *options.rows]):
            write(path := Path(folder).resolve() / f"{number}.parquet", n_rows)
            os.sync()
            figures = measure(spark, path)
            if number:  # the first warms up Java and the Python workers
                print(f"| {n_rows:,} | {figures} |", flush=True)
