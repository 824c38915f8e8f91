"""Time and peak memory out of core.

python benchmarks/scale.py FOLDER

FOLDER needs about 12 GB. The data is that of `stablefit bench`, with 16 float32 columns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import stablefit as sf
from stablefit._bench.cases import make_data

GROUP_ROWS = 1_000_000


def write_parquet(path, n_rows):
    X, rng = make_data(GROUP_ROWS, 16, "float32", "F")[0], np.random.default_rng(1)
    schema = pa.schema([(f"x{j}", pa.float32()) for j in range(16)])
    with parquet.ParquetWriter(path, schema) as writer:
        for _ in range(n_rows // GROUP_ROWS):
            columns = [x + 0.1 * rng.standard_normal(GROUP_ROWS, np.float32) for x in X.T]
            writer.write_batch(pa.record_batch(columns, schema))


# A small parent, since a child's peak memory starts from its parent's.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*arguments):
    """Seconds and peak resident megabytes."""
    start = time.perf_counter()
    line = [sys.executable, "-c", LAUNCH, sys.executable, "-m", "stablefit", *map(str, arguments)]
    kibibytes = int(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - start, kibibytes * 1024 / 1e6


def decoding(path):
    """Seconds for pyarrow to decode every row group, on all cores, and keep nothing."""
    start, file = time.perf_counter(), parquet.ParquetFile(path)
    for group in range(file.num_row_groups):
        file.read_row_group(group)
    return time.perf_counter() - start


def rewriting(path):
    """Seconds for pyarrow to read the file and write it again, as `reweight` writes its own.

    Dictionaries are off, which is faster for floats, and the file is flushed to the disk.
    """
    start, file, copy = time.perf_counter(), parquet.ParquetFile(path), path.with_name("copy")
    with open(copy, "wb") as output:
        with parquet.ParquetWriter(output, file.schema_arrow, use_dictionary=False) as writer:
            for group in range(file.num_row_groups):
                writer.write_table(file.read_row_group(group))
        output.flush()
        os.fsync(output.fileno())
    seconds = time.perf_counter() - start
    copy.unlink()
    return seconds


def best_times(calls, rounds):
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def main(folder, sizes, repeats):
    print("| rows | output | seconds | pyarrow's | ratio | peak MB |\n" + "|---" * 6 + "|")
    for n_rows in sizes:
        source = folder / f"{n_rows}.parquet"
        write_parquet(source, n_rows)
        for name, peer_time in [("out.npy", decoding), ("out.parquet", rewriting)]:
            runs = []
            for _ in range(repeats):
                os.sync()
                decoding(source)  # which may wait for the disk
                peer = peer_time(source)
                runs.append([peer, *command("reweight", source, "-q", "-o", folder / name)])
                (folder / name).unlink()
            (peer, seconds, _), megabytes = np.min(runs, axis=0), np.max(runs, axis=0)[2]
            figures = f"{seconds:.1f} | {peer:.2f} | {seconds / peer:.1f} | {megabytes:.0f}"
            print(f"| {n_rows:,} | `{Path(name).suffix}` | {figures} |", flush=True)

    source = folder / f"{sizes[0]}.parquet"
    X = np.column_stack(parquet.read_table(source).columns)
    np.save(folder / "x.npy", X)
    os.sync()
    weigher, stream = sf.Decorrelator(verbose=False), sf.Stream(source, verbose=False)
    weigher.fit(stream)
    sources = {
        "An array in memory": X,
        "A memory map": np.load(folder / "x.npy", mmap_mode="r"),
        "A `Stream` that has read its Parquet file": stream,
        "The .npy file": folder / "x.npy",
        "The Parquet file, decoding included": source,
    }
    times = best_times({name: lambda s=s: weigher.fit(s) for name, s in sources.items()}, 5)
    print(f"\n| {sizes[0]:,} rows from | seconds | ratio |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} | {seconds / times['An array in memory']:.2f} |")
    print(f"\nThe solver made {weigher.n_iter_} passes.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="of each command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        main(Path(scratch), options.rows, options.repeats)
