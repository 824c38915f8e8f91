"""Save the samples of the current .sf version: python make_weigher.py

One is a balancer that was fitted to a text file with an option of every kind that is saved. The
other has the entropy objective, joint cells and existing weights.
"""

import tempfile
from pathlib import Path

import numpy as np

import stablefit as sf

OPTIONS = {
    "exclude": "note",
    "missing": "fill",
    "na_values": "-999,9",
    "keep_values": "NA",
    "delimiter": ":",
    "decimal": ",",
    "encoding": "cp1250",
}


def write_rows(path):
    waves = np.sin(np.arange(1, 241)[:, None] ** 1.5 * [1, 2, 3]).cumsum(axis=1)
    lines = ["długość:site:arm:w:note"]
    for i, (size, site, arm) in enumerate(waves):
        size = "-999,900" if i % 9 == 0 else f"{size + 5:.3f}".replace(".", ",")
        lines.append(f"{size}:{'NA' if site > 0 else 'EU'}:{int(arm > 0)}:{1 + i % 3}:row {i}")
    path.write_text("\n".join(lines) + "\n", "cp1250")
    return path


SURVEY = np.column_stack([np.arange(60) % 2, np.arange(60) % 3, np.sin(np.arange(60))])


def raked():
    target = {(0, 1): {(0, 0): 0.3, (1, 2): 0.1}, 2: 0.2}
    existing = 1 + np.arange(60) % 5
    return sf.TargetBalancer(objective="entropy").fit(SURVEY, None, existing, target=target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        stream = sf.Stream(write_rows(Path(folder, "rows.csv")), **OPTIONS)
        balancer = sf.ConfounderBalancer().fit(stream, "arm", sample_weight="w")
    balancer.save(Path(__file__).with_name("weigher-3-plan.sf"))
    raked().save(Path(__file__).with_name("weigher-3-cells.sf"))
