"""What changed between two runs."""

import json
from pathlib import Path
from typing import Final

from stablefit._bench.records import Change, Run, Timing, Verdict, case_of
from stablefit._utils.display import aligned

_LEAST_NOISE = 0.05  # the least that is assumed of a timing, also if it recorded no noise
_SETUP: Final = ("processor", "versions", "build", "blas")


def read(path: Path) -> Run:
    try:
        run = json.loads(path.read_bytes())
        if not all(record["seconds"] > 0 for record in _by_case(run).values()):
            raise ValueError("a time is not positive")
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not the output of stablefit bench --json.") from None
    return run


def _key(timing: Timing) -> tuple[object, ...]:
    return tuple(case_of(timing).values())


def _by_case(run: Run) -> dict[tuple[object, ...], Timing]:
    return {_key(timing): timing for timing in run["results"]}


def changes(old: Run, new: Run) -> list[Change]:
    """For each case that both have: the new time over the old, and whether noise explains that."""
    before = _by_case(old)
    found: list[Change] = []
    for timing in new["results"]:
        if earlier := before.get(_key(timing)):
            ratio = timing["seconds"] / earlier["seconds"]
            noise = sum(max(each.get("noise") or 0, _LEAST_NOISE) for each in (earlier, timing))
            verdict = _verdict(ratio, noise)
            found.append(
                {**case_of(timing), "time_ratio": ratio, "noise": noise, "verdict": verdict}
            )
    return found


def _verdict(ratio: float, noise: float) -> Verdict:
    if ratio > 1 + noise:
        return "slower"
    return "faster" if 1 / ratio > 1 + noise else "same"


def describe(old: Run, new: Run) -> str:
    found = new["changes"]
    moved = [change for change in found if change["verdict"] != "same"]
    lines = [
        f"{len(found)} of {len(new['results'])} timings are in the old run too, and {len(moved)} "
        "changed beyond the noise."
    ]
    for key in _SETUP:
        if key in old and old[key] != new[key]:
            lines.append(f"The runs differ in {key}: {old[key]}, then {new[key]}")
    rows = [
        [
            "{benchmark} {rows:,} x {columns:,} {dtype} {order}".format(**change),
            str(change["threads"]),
            change["contender"],
            f"{change['time_ratio']:.2f}",
            f"{change['noise']:.0%}",
            change["verdict"],
        ]
        for change in moved
    ]
    head = ["case", "threads", "contender", "new time / old", "noise", ""]
    return "\n".join([*lines, aligned([head, *rows])] if rows else lines)
