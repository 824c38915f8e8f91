"""What changed between two runs."""

import json
from pathlib import Path
from typing import Any

from stablefit._utils.display import aligned

Run = dict[str, Any]

_CASE = ("benchmark", "rows", "columns", "dtype", "order", "threads", "contender")
_LEAST_NOISE = 0.05  # for each run: also what is assumed of one that recorded none


def read(path: Path) -> Run:
    try:
        run = json.loads(path.read_bytes())
        if not all(record["seconds"] > 0 for record in _by_case(run).values()):
            raise ValueError("a time is not positive")
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not the output of stablefit bench --json.") from None
    return run


def _case(record: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(record[key] for key in _CASE)


def _by_case(run: Run) -> dict[tuple[Any, ...], dict[str, Any]]:
    return {_case(record): record for record in run["results"]}


def changes(old: Run, new: Run) -> list[dict[str, Any]]:
    """For each case that both have: the new time over the old, and whether noise explains that."""
    before, found = _by_case(old), []
    for record in new["results"]:
        if earlier := before.get(_case(record)):
            ratio = record["seconds"] / earlier["seconds"]
            noise = sum(max(r.get("noise") or 0, _LEAST_NOISE) for r in (earlier, record))
            verdict = (
                "slower" if ratio > 1 + noise else "faster" if 1 / ratio > 1 + noise else "same"
            )
            found.append(
                {key: record[key] for key in _CASE}
                | {"time_ratio": ratio, "noise": noise, "verdict": verdict}
            )
    return found


def describe(old: Run, new: Run) -> str:
    found = new["changes"]
    moved = [change for change in found if change["verdict"] != "same"]
    lines = [
        f"{len(found)} of {len(new['results'])} timings are in the old run too, and {len(moved)} "
        "changed beyond the noise."
    ]
    for key in ("processor", "versions", "build", "blas"):
        if key in old and old[key] != new[key]:
            lines.append(f"The runs differ in {key}: {old[key]}, then {new[key]}")
    rows = [
        [
            "{benchmark} {rows:,} x {columns:,} {dtype} {order}".format(**change),
            *(str(change[key]) for key in ("threads", "contender")),
            f"{change['time_ratio']:.2f}",
            f"{change['noise']:.0%}",
            change["verdict"],
        ]
        for change in moved
    ]
    head = ["case", "threads", "contender", "new time / old", "noise", ""]
    return "\n".join([*lines, aligned([head, *rows])] if rows else lines)
