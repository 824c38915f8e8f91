"""How often `stablefit bench --fail-slower 20` is right, over ten pairs of runs.

python benchmarks/gate.py
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

CONTENDER = """
import os

def covariance(X, w):
    for _ in range(int(os.environ["REPEATS"])):
        shares = w / w.sum()
        centred = X - shares @ X
        result = (centred.T * shares) @ centred
    return result
"""


def bench(folder, repeats, *options):
    command = [sys.executable, "-m", "stablefit", "bench", "--only", "cov", "--shape", "20000x32"]
    command += ["--contender", "mine.py:covariance", "--json", *options]
    environment = os.environ | {"REPEATS": str(repeats)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True)


if __name__ == "__main__":
    statuses = {1: Counter(), 2: Counter()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(CONTENDER)
        for _ in range(10):
            Path(folder, "before.json").write_bytes(bench(folder, 1).stdout)
            for repeats, counts in statuses.items():
                gated = bench(folder, repeats, "--compare", "before.json", "--fail-slower", "20")
                counts[gated.returncode] += 1
    print(f"Exit statuses, unchanged: {dict(statuses[1])}. Twice as slow: {dict(statuses[2])}.")
