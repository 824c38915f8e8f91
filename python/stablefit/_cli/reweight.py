"""Give each row of a table a weight under which its columns are less dependent."""

import argparse
from contextlib import ExitStack
from typing import Any

from stablefit._atomic import atomic_write
from stablefit._cli.job import Job, ranks
from stablefit._cli.options import add_file_options, integer_from
from stablefit._cli.summary import Summary
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.base import Weigher
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.dvd import DVD
from stablefit._weighers.global_balancer import GlobalBalancer
from stablefit._weighers.srdo import SRDO

_METHODS: dict[str, tuple[Any, dict[str, str]]] = {
    "rank": (Decorrelator, {"features": "rank"}),
    "linear": (Decorrelator, {"features": "linear"}),
    "rff": (Decorrelator, {"features": "rff"}),
    "balance": (ConfounderBalancer, {}),
    "global": (GlobalBalancer, {}),
    "srdo": (SRDO, {}),
    "dvd": (DVD, {}),
}
_PASSED = ["min_ess", "min_weight", "max_weight", "n_frequencies", "max_iter", "tol", "device"]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=_METHODS, default="rank", help="default: rank")
    add(
        "--min-ess",
        type=float,
        metavar="FRACTION",
        help="floor on the effective sample size; default: 0.5, or 0.1 for balance",
    )
    add("--min-weight", type=float, metavar="W", help="default: 0.05")
    add("--max-weight", type=float, metavar="W", help="default: none")
    add("--n-frequencies", type=integer_from(1), metavar="K", help="for rff; default: 10")
    add("--max-iter", type=integer_from(1), metavar="N")
    add("--tol", type=float)
    add("--seed", type=integer_from(0, 2**32 - 1), default=0, help="default: 0")
    add("--device", help="cpu (default) or cuda")
    add = add_file_options(parser).add_argument
    for name, text in [
        ("columns", "use only these; default: all but identifiers, dates and free text"),
        ("exclude", "leave these out, such as the target"),
        ("categorical", "use these as categories, whatever they hold"),
    ]:
        default: Any = None if name == "columns" else []
        add(f"--{name}", nargs="+", action="extend", default=default, metavar="COLUMN", help=text)
    add = parser.add_argument_group("evidence").add_argument
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")
    add("--save", metavar="FILE", help="keep the weigher, for `stablefit apply`")


def run(options: argparse.Namespace) -> None:
    weigher = _weigher(options)
    for path in options.report:
        if not path.lower().endswith((".json", ".html", ".htm")):
            raise ValueError(f"--report must end in .json or .html; got {path}.")
    with ranks(options) as team:
        job = Job(options, team, [*options.report, options.save])
        weigher._fit(job.stream, options.by, options.sample_weight, team)
        summary, report = Summary.of(job.reader, weigher.weights_, options.output), weigher.report()
        for name, cluster in zip(
            weigher._schema.columns, getattr(weigher, "clusters_", ()), strict=False
        ):
            summary.roles[name] += f", in cluster {cluster}"
        with ExitStack() as reports, job.writing(weigher.weights_):
            for path in options.report if team.rank == 0 else []:
                as_json = path.lower().endswith(".json")
                text = (
                    summary.as_json(report, weigher._plain_options())
                    if as_json
                    else summary.as_html(report)
                )
                file = reports.enter_context(atomic_write(path))
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
            if options.save and team.rank == 0:
                weigher.save(options.save, weights=False)
    if team.rank == 0 and not options.quiet:
        print(f"{summary}\n\n{report}")


def _weigher(options: argparse.Namespace) -> Weigher:
    kind, fixed = _METHODS[options.method]
    given = {name: value for name in _PASSED if (value := getattr(options, name)) is not None}
    for name in given:
        if name not in kind().get_params() or (name == "n_frequencies" and options.method != "rff"):
            raise ValueError(f"--method {options.method} has no --{name.replace('_', '-')}.")
    if bool(kind._y_holds) != (options.by is not None):
        raise ValueError(
            f"--method {options.method} {'needs' if kind._y_holds else 'has no'} --by."
        )
    verbose = False if options.quiet else None
    return kind(**fixed, **given, random_state=options.seed, verbose=verbose)
