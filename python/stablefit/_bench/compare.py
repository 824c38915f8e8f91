"""What changed between two runs."""

import json
import statistics
from collections.abc import Collection
from pathlib import Path
from typing import Final

from stablefit._bench.records import Case, Change, Run, Timing, Verdict, case_of, title_of
from stablefit._utils.display import aligned

_LEAST_NOISE = 0.05  # the least that is assumed of a timing, also if it recorded no noise
_STEADY = 1.1  # a change of the other contenders within this factor is taken for their own noise
_SETUP: Final = ("processor", "versions", "build", "blas")


def read(path: Path) -> Run:
    try:
        run = json.loads(path.read_bytes())
        if not all(record["seconds"] > 0 for record in _by_case(run["results"]).values()):
            raise ValueError("a time is not positive")
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not the output of stablefit bench --json.") from None
    return run


def _key(timing: Case) -> tuple[object, ...]:
    return tuple(case_of(timing).values())


def _by_case(timings: list[Timing]) -> dict[tuple[object, ...], Timing]:
    return {_key(timing): timing for timing in timings}


def changes(old: list[Timing], new: list[Timing]) -> list[Change]:
    """For each case that both have: the new time over the old, and whether noise explains that."""
    before = _by_case(old)
    pairs = [(before[_key(timing)], timing) for timing in new if _key(timing) in before]
    ratios = [timing["seconds"] / earlier["seconds"] for earlier, timing in pairs]
    found: list[Change] = []
    for (earlier, timing), ratio in zip(pairs, ratios, strict=True):
        noise = sum(max(each.get("noise") or 0, _LEAST_NOISE) for each in (earlier, timing))
        others = [
            other_ratio
            for (_, other), other_ratio in zip(pairs, ratios, strict=True)
            if other is not timing and _took_turns(other, timing)
        ]
        found.append(
            {
                **case_of(timing),
                "time_ratio": ratio,
                "noise": noise,
                "verdict": _verdict(ratio, noise),
                "corrected_ratio": ratio / _machine_change(others),
            }
        )
    return found


def _took_turns(first: Case, second: Case) -> bool:
    return case_of(first) | {"contender": ""} == case_of(second) | {"contender": ""}


def _machine_change(ratios: list[float]) -> float:
    """How much slower the machine has become, by the contenders that took turns with one."""
    change = statistics.median(ratios or [1.0])
    return change / min(max(change, 1 / _STEADY), _STEADY)


def too_slow(found: list[Change], gated: Collection[str], percent: float) -> list[Change]:
    """Those of the `gated` contenders that have become slower by more than that."""
    limit = 1 + percent / 100
    return [c for c in found if c["contender"] in gated and c["corrected_ratio"] > limit]


def without_baseline(old: list[Timing], new: list[Timing], gated: Collection[str]) -> list[Timing]:
    before = _by_case(old)
    return [timing for timing in new if timing["contender"] in gated and _key(timing) not in before]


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
            title_of(change),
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
