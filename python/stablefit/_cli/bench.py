"""Time the kernels beside their peers on this machine."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np

import stablefit as sf
from stablefit._bench import compare, tables
from stablefit._bench.cases import BENCHMARKS, MORE_SHAPES, OURS, Benchmark
from stablefit._bench.records import Failure, Run, Timing, title_of
from stablefit._cli.options import integer_from
from stablefit._utils import formats
from stablefit._utils.display import printable
from stablefit._utils.extras import require
from stablefit._utils.messages import counted
from stablefit._utils.types import Array
from stablefit._utils.validation import MAX_KERNEL_COLUMNS, as_floats, check_finite, check_width

_TOO_SLOW = 3  # the exit status
_SECOND_LOOKS = 2  # at a case that seems too slow, in case the machine was only busy


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=BENCHMARKS,
        help="default: loss to weigher-wide; with --shape, loss and fit; with --device, torch's",
    )
    add("--shape", nargs="+", type=_shape, metavar="ROWSxCOLUMNS", help="default: each one's own")
    add("--data", type=Path, metavar="FILE.npy", help="time on these rows, and not on random ones")
    add("--device", default="cpu", help="a torch device, such as cuda, for the torch benchmarks")
    add("--dtype", nargs="+", choices=["float32", "float64", "bfloat16"], help="default: float32")
    add("--order", nargs="+", choices=["C", "F"], help="memory layout; default: C")
    add(
        "--threads",
        nargs="+",
        type=integer_from(1, 1024),
        metavar="N",
        help="default: 1",
    )
    add("--rounds", type=integer_from(1), default=5, help="turns for each contender; default: 5")
    add(
        "--all",
        action="store_true",
        help="loss and cov in more shapes, both precisions and layouts, on one and all threads",
    )
    add("--compile", action="store_true", help="add torch.compile as a peer; slow to start")
    add(
        "--contender",
        action="append",
        default=[],
        metavar="FILE:FUNCTION",
        help="time your function too, with our arguments; for loss, or for one benchmark of --only",
    )
    add("--compare", type=Path, metavar="OLD.json", help="show what changed since that run")
    add(
        "--fail-slower",
        type=_percent,
        metavar="PERCENT",
        help="with --compare: exit with 3 if a contender, or else stablefit, is that much slower",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the roofline and the ratios")
    add("--json", action="store_true", help="print JSON in place of tables")


def run(options: argparse.Namespace) -> int:
    rows = _read_rows(options.data) if options.data else None
    _choose_cases(options, rows)
    _check_cases(options)
    old = options.compare and compare.read(options.compare)
    if options.plot:
        require("matplotlib", "plot", "--plot")
        from stablefit._bench import figure

        figure.check_format(options.plot)
    before = old["results"] if old else []
    # With --json, whatever a contender prints must not get into the result.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        result = _measure_all(options, rows, before)
    if old:
        result["changes"] = compare.changes(before, result["results"])
    if options.fail_slower is not None:
        result["too_slow"] = compare.too_slow(
            result["changes"], _gated(options), options.fail_slower
        )
    if options.json:
        print(json.dumps(result, indent=2))
    elif old:
        print(f"\n{compare.describe(old, result)}")
    if options.plot and result["results"]:
        figure.draw(result["results"], result["processor"], options.plot)
    return _status(options, before, result)


def _gated(options: argparse.Namespace) -> list[str]:
    return [Path(spec).name for spec in options.contender] or [OURS]


def _status(options: argparse.Namespace, before: list[Timing], result: Run) -> int:
    """Say what failed or is too slow."""
    messages = [
        f"{failure['contender']} failed in {title_of(failure)}: {failure['error']}"
        for failure in result["failures"]
    ]
    if options.fail_slower is not None:
        messages += [
            f"{options.compare} has no timing of {case['contender']} in {title_of(case)} with "
            f"{counted(case['threads'], 'thread')} on this device and data, so it cannot be judged."
            for case in compare.without_baseline(before, result["results"], _gated(options))
        ]
    slow = [
        f"{change['contender']} in {title_of(change)} is {change['corrected_ratio'] - 1:.0%} "
        f"slower, and the limit is {options.fail_slower:g}%."
        for change in result.get("too_slow", [])
    ]
    for message in [*messages, *slow]:
        print(f"stablefit bench: {printable(message)}", file=sys.stderr)
    return 1 if messages else _TOO_SLOW if slow else 0


def _read_rows(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            stored = np.lib.format.read_array(file)
        except ValueError as error:
            raise ValueError(
                f"--data needs a .npy file of numbers, and {path} is not: {error}"
            ) from None
    if stored.ndim != 2 or stored.size == 0:
        raise ValueError(f"--data needs a matrix of rows; {path} has shape {stored.shape}.")
    rows = as_floats(stored, str(path))
    check_finite(rows, name=str(path))
    return rows


def _choose_cases(options: argparse.Namespace, rows: Array | None) -> None:
    """Fill in the options that were left out."""
    if rows is not None:
        if options.shape:
            raise ValueError("--data sets the shape, so leave out --shape.")
        options.shape = [rows.shape]
    if options.device != "cpu":
        options.device = _checked_device(options.device)
        usual = (
            ["torch-loss"] if options.contender or options.shape else _names(lambda b: b.in_torch)
        )
    elif options.contender:
        usual = ["loss"]
    elif options.all:
        usual = ["loss", "cov"]
    elif options.shape:
        usual = ["loss", "fit"]  # not the weigher, whose peer needs a (5 p)² matrix
    else:
        usual = [n for n in _names(lambda b: b.by_default) if BENCHMARKS[n].contenders[0].available]
    options.only = options.only or usual
    own_dtype = "float32" if rows is None else str(rows.dtype)
    options.dtype = options.dtype or (["float32", "float64"] if options.all else [own_dtype])
    options.order = options.order or (["C", "F"] if options.all else ["C"])
    most_threads = sf.build_info()["threads"] if options.all else 1
    options.threads = options.threads or sorted({1, most_threads})


def _names(condition: Callable[[Benchmark], object]) -> list[str]:
    return [name for name, benchmark in BENCHMARKS.items() if condition(benchmark)]


def _checked_device(name: str) -> str:
    """As torch names it, with its index."""
    require("torch", "torch", "--device")
    import torch

    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"--device {name} is not available: {reason}") from None
    if device.type == "meta":
        raise ValueError("--device meta computes nothing, so there is nothing to time.")
    return "cpu" if device.type == "cpu" else str(device)


def _check_cases(options: argparse.Namespace) -> None:
    for flag, is_given, names in [
        ("--dtype bfloat16", "bfloat16" in options.dtype, _names(lambda b: b.takes_bfloat16)),
        ("--device", options.device != "cpu", _names(lambda b: b.in_torch)),
        ("--data", options.data, [name for name in BENCHMARKS if name != "hrm"]),
    ]:
        if is_given and not set(options.only) <= set(names):
            raise ValueError(f"{flag} needs --only with some of {', '.join(names)}.")
    adopting = _names(lambda b: b.adopt)
    if options.contender and (len(options.only) > 1 or options.only[0] not in adopting):
        raise ValueError(f"With --contender, --only takes one of {', '.join(adopting)}.")
    if len({Path(spec).name for spec in options.contender}) < len(options.contender):
        raise ValueError("Two contenders have the same file name and function.")
    if options.fail_slower is not None and not options.compare:
        raise ValueError("--fail-slower needs --compare, with the JSON of an earlier run.")
    for _, n_columns in options.shape or []:
        check_width(n_columns, MAX_KERNEL_COLUMNS)  # the peers make a p × p matrix
    if not any(BENCHMARKS[name].contenders[0].available for name in options.only):
        require("torch", "torch", f"--only {options.only[0]}")


def _measure_all(options: argparse.Namespace, rows: Array | None, before: list[Timing]) -> Run:
    from stablefit._bench import clock, contender, machine
    from stablefit._bench.measure import Job, Measurement

    def show(text: str) -> None:
        if not options.json:
            print(text, flush=True)

    clock.keep_freed_memory()
    peers = [c for name in options.only for c in BENCHMARKS[name].contenders]
    missing = sorted({c.needs for c in peers if not c.available})
    about = machine.describe(options.device)
    show("stablefit {version}, {simd}, {compiler}".format(**about["build"]))
    show(f"{about['processor']}; BLAS: {', '.join(about['blas']) or 'unknown'}\n{tables.LEGEND}")
    if missing:
        show(f"Not installed, so not compared: {', '.join(missing)}")
    timings: list[Timing] = []
    failures: list[Failure] = []
    for name in (name for name in options.only if BENCHMARKS[name].contenders[0].available):
        benchmark = BENCHMARKS[name]
        show(f"\n{name}: {benchmark.description}")
        contenders = [c for c in benchmark.contenders if options.compile or not c.slow]
        contenders += [contender.enter(spec, benchmark) for spec in options.contender]
        shapes = benchmark.shapes + (MORE_SHAPES if options.all and benchmark.flops else [])
        cases = product(options.shape or shapes, options.dtype, options.order, options.threads)
        for shape, dtype, order, threads in cases:
            measurement = Measurement(
                Job(name, shape, dtype, order, threads, options.device, rows), contenders
            )
            measurement.run(options.rounds)
            for _ in range(_SECOND_LOOKS if options.fail_slower is not None else 0):
                changes = compare.changes(before, measurement.timings())
                if compare.too_slow(changes, _gated(options), options.fail_slower):
                    measurement.run(options.rounds)
            if found := measurement.timings():
                show(f"\n{tables.table(found)}")
            timings += found
            failures += measurement.failures
    return {
        **formats.header("stablefit.bench", 1),
        "threads": options.threads,
        **machine.describe(options.device),  # again, now that the peers have loaded their libraries
        "missing": missing,
        "results": timings,
        "failures": failures,
    }


def _shape(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"expected a shape such as 100000x32, got {text!r}")


def _percent(text: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d*)?)%?", text):
        return float(match[1])
    raise argparse.ArgumentTypeError(f"expected a percentage such as 20, got {text!r}")
