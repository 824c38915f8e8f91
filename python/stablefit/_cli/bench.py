"""Time the kernels beside their peers on this machine."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import stablefit as sf
from stablefit._bench.cases import BENCHMARKS, MORE_SHAPES
from stablefit._bench.records import Run, Timing
from stablefit._cli.options import integer_from
from stablefit._utils.display import aligned
from stablefit._utils.extras import require
from stablefit._utils.validation import MAX_KERNEL_COLUMNS, check_width


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=BENCHMARKS,
        help="default: loss to weigher-wide; with --shape, loss and fit",
    )
    add("--shape", nargs="+", type=_shape, metavar="ROWSxCOLUMNS", help="default: each one's own")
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
        help="time your function too, with our arguments; for loss (default), cov or rff-loss",
    )
    add("--compare", type=Path, metavar="OLD.json", help="show what changed since that run")
    add("--plot", type=Path, metavar="FILE", help="draw the roofline and the ratios")
    add("--json", action="store_true", help="print JSON in place of tables")


def run(options: argparse.Namespace) -> None:
    from stablefit._bench import compare

    _choose_cases(options)
    old = options.compare and compare.read(options.compare)
    if options.plot:
        require("matplotlib", "plot", "--plot")
        from stablefit._bench import figure

        figure.check_format(options.plot)
    # With --json, whatever a contender prints must not get into the result.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        result = _measure_all(
            options, lambda text: None if options.json else print(text, flush=True)
        )
    if old:
        result["changes"] = compare.changes(old, result)
    if options.json:
        print(json.dumps(result, indent=2))
    elif old:
        print(f"\n{compare.describe(old, result)}")
    if options.plot:
        figure.draw(result["results"], result["processor"], options.plot)


def _choose_cases(options: argparse.Namespace) -> None:
    """Fill in the options that were left out, and check that they go together."""
    if options.contender:
        usual = ["loss"]
    elif options.all:
        usual = ["loss", "cov"]
    elif options.shape:
        usual = ["loss", "fit"]  # not the weigher, whose peer needs a (5 p)² matrix
    else:
        usual = [name for name, benchmark in BENCHMARKS.items() if benchmark.by_default]
    options.only = options.only or usual
    options.dtype = options.dtype or (["float32", "float64"] if options.all else ["float32"])
    options.order = options.order or (["C", "F"] if options.all else ["C"])
    most_threads = sf.build_info()["threads"] if options.all else 1
    options.threads = options.threads or sorted({1, most_threads})
    in_torch = [name for name, benchmark in BENCHMARKS.items() if benchmark.takes_bfloat16]
    if "bfloat16" in options.dtype and not set(options.only) <= set(in_torch):
        raise ValueError(f"--dtype bfloat16 needs --only with some of {', '.join(in_torch)}.")
    for _, n_columns in options.shape or []:
        check_width(n_columns, MAX_KERNEL_COLUMNS)  # the peers make a p × p matrix
    if options.contender and (len(options.only) > 1 or not BENCHMARKS[options.only[0]].arguments):
        raise ValueError("With --contender, --only takes one of loss, cov and rff-loss.")
    if len({Path(spec).name for spec in options.contender}) < len(options.contender):
        raise ValueError("Two contenders have the same file name and function.")


def _measure_all(options: argparse.Namespace, show: Callable[[str], None]) -> Run:
    from stablefit._bench import contender, machine
    from stablefit._bench.measure import measure

    functions = {spec: contender.load(spec) for spec in options.contender}
    peers = [c for name in options.only for c in BENCHMARKS[name].contenders]
    missing, about = sorted({c.needs for c in peers if not c.available}), machine.describe()
    show("stablefit {version}, {simd}, {compiler}".format(**about["build"]))
    show(f"{about['processor']}; BLAS: {', '.join(about['blas']) or 'unknown'}")
    show("ratio: a contender's time over stablefit's; above 1, stablefit is faster")
    show("of GEMM, of RAM: the share of this machine's matrix product rate, and of its bandwidth")
    if missing:
        show(f"Not installed, so not compared: {', '.join(missing)}")
    records = []
    for name in (name for name in options.only if BENCHMARKS[name].contenders[0].available):
        benchmark = BENCHMARKS[name]
        show(f"\n{name}: {benchmark.description}")
        guests = [contender.enter(*given, benchmark) for given in functions.items()]
        shapes = benchmark.shapes + (MORE_SHAPES if options.all and benchmark.flops else [])
        for shape, dtype, order in product(options.shape or shapes, options.dtype, options.order):
            found = measure(
                name, shape, dtype, order, options.threads, options.rounds, options.compile, guests
            )
            show(f"\n{_table(found)}")
            records += found
    return {
        "format": "stablefit.bench",
        "version": 1,
        "threads": options.threads,
        **machine.describe(),  # again, now that the peers have loaded their libraries
        "missing": missing,
        "results": records,
    }


def _shape(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"expected a shape such as 100000x32, got {text!r}")


def _table(records: list[Timing]) -> str:
    title = "{rows:,} x {columns:,} {dtype} {order}".format(**records[0])
    rows = [
        [
            title.ljust(26),
            "threads",
            "ms".rjust(9),
            "GFLOP/s",
            "of GEMM",
            "of RAM",
            "extra MB",
            "ratio",
        ]
    ]
    rows += [
        [
            record["contender"],
            str(record["threads"]),
            f"{1e3 * record['seconds']:.3f}",
            "-" if record["gflops"] is None else f"{record['gflops']:.1f}",
            *(
                "-" if share is None else f"{share:.0%}"
                for share in (record["gemm_share"], record["bandwidth_share"])
            ),
            "-" if record["peak_bytes"] is None else f"{record['peak_bytes'] / 1e6:.1f}",
            f"{record['ratio']:.2f}",
        ]
        for record in records
    ]
    return aligned(rows)
