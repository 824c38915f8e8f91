"""Time the kernels beside their peers on this machine."""

import argparse
import json
import re
from typing import Any

import stablefit as sf
from stablefit._bench.cases import BENCHMARKS, MORE_SHAPES
from stablefit._cli.options import integer_from
from stablefit._utils.display import aligned
from stablefit._utils.validation import MAX_KERNEL_COLUMNS, check_width


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", choices=BENCHMARKS, help="default: all; with --shape, loss and fit")
    add("--shape", nargs="+", type=_shape, metavar="ROWSxCOLUMNS", help="default: each one's own")
    add("--dtype", nargs="+", choices=["float32", "float64"], help="default: float32")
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
    add("--json", action="store_true", help="print JSON in place of tables")


def run(options: argparse.Namespace) -> None:
    from threadpoolctl import threadpool_info

    from stablefit._bench.measure import measure

    for _, n_columns in options.shape or []:
        check_width(n_columns, MAX_KERNEL_COLUMNS)
    # The weigher's peer needs a (5 p)² matrix, so a shape alone does not select it.
    info, every = sf.build_info(), options.all
    usual = ["loss", "cov"] if every else ["loss", "fit"] if options.shape else list(BENCHMARKS)
    options.only = options.only or usual
    options.dtype = options.dtype or (["float32", "float64"] if every else ["float32"])
    options.order = options.order or (["C", "F"] if every else ["C"])
    options.threads = options.threads or sorted({1, info["threads"] if every else 1})
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'default kernels')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    contenders = [c for name in options.only for c in BENCHMARKS[name].contenders]
    missing = sorted({contender.needs for contender in contenders if not contender.available})

    def show(text: str) -> None:
        if not options.json:
            print(text, flush=True)

    show(f"stablefit {info['version']}, {info['simd']}, {info['compiler']}")
    show(f"BLAS: {', '.join(sorted(blas)) or 'unknown'}")
    show("ratio: a contender's time over stablefit's; above 1, stablefit is faster")
    show("of GEMM, of RAM: the share of this machine's matrix product rate, and of its bandwidth")
    if missing:
        show(f"Not installed, so not compared: {', '.join(missing)}")
    records = []
    for name in (name for name in options.only if BENCHMARKS[name].contenders[0].available):
        show(f"\n{name}: {BENCHMARKS[name].description}")
        more = MORE_SHAPES if every and BENCHMARKS[name].flops else []
        for shape in options.shape or BENCHMARKS[name].shapes + more:
            for dtype in options.dtype:
                for order in options.order:
                    found = measure(
                        name, shape, dtype, order, options.threads, options.rounds, options.compile
                    )
                    show(f"\n{_table(found)}")
                    records += found
    if options.json:
        result = {"build": info, "blas": sorted(blas), "missing": missing, "results": records}
        print(json.dumps(result, indent=2))


def _shape(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"expected a shape such as 100000x32, got {text!r}")


def _table(records: list[dict[str, Any]]) -> str:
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
                "-" if record[k] is None else f"{record[k]:.0%}"
                for k in ("gemm_share", "bandwidth_share")
            ),
            "-" if record["peak_bytes"] is None else f"{record['peak_bytes'] / 1e6:.1f}",
            f"{record['ratio']:.2f}",
        ]
        for record in records
    ]
    return aligned(rows)
