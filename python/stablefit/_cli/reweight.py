"""Give each row of a table a weight under which its columns are less dependent. Leave
the target out, with --exclude."""

import argparse
from contextlib import ExitStack
from typing import Any

import stablefit as sf
from stablefit._cli.job import flags_for, opened
from stablefit._cli.options import add_column_choice, add_file_options, integer_from
from stablefit._utils.atomic import atomic_write

# The class, its fixed options, and the argument of its `fit` that --by gives.
_METHODS: dict[str, tuple[str, dict[str, str], str | None]] = {
    "rank": ("Decorrelator", {"features": "rank"}, None),
    "linear": ("Decorrelator", {"features": "linear"}, None),
    "rff": ("Decorrelator", {"features": "rff"}, None),
    "balance": ("ConfounderBalancer", {}, "y"),
    "global": ("GlobalBalancer", {}, None),
    "srdo": ("SRDO", {}, None),
    "dvd": ("DVD", {}, "environments"),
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
    add_column_choice(add_file_options(parser))
    add = parser.add_argument_group("evidence").add_argument
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")
    add("--save", metavar="FILE", help="keep the weigher, for `stablefit apply`")


def run(options: argparse.Namespace) -> None:
    from stablefit._cli import pages

    weigher, by = _weigher(options)
    pages.check_names(options.report)
    outputs = [*options.report, *filter(None, [options.save])]
    with (
        opened(options, outputs, []) as (stream, first),
        ExitStack() as reports,
        stream.writing(options.output, **flags_for(stream.writing, options)) as write,
    ):
        weigher.fit(stream, sample_weight=options.sample_weight, **by)
        summary, report = write(weigher.weights_), weigher.report()
        names = getattr(weigher, "feature_names_in_", summary.roles)
        for name, cluster in zip(names, getattr(weigher, "clusters_", ()), strict=False):
            summary.roles[name] += f", in cluster {cluster}"
        for path in options.report if first else []:
            if pages.is_json(path):
                text = pages.weights_json(weigher, summary, options.missing)
            else:
                text = pages.weights_html(report, summary)
            file = reports.enter_context(atomic_write(path))
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
        if options.save and first:
            weigher.save(options.save, weights=False)
    if first and not options.quiet:
        print(f"{summary}\n\n{report}")


def _weigher(options: argparse.Namespace) -> tuple[Any, dict[str, str]]:
    """The weigher, and --by as an argument of its `fit`."""
    name, fixed, by = _METHODS[options.method]
    kind = getattr(sf, name)
    given = {name: value for name in _PASSED if (value := getattr(options, name)) is not None}
    for name in given:
        if name not in kind().get_params() or (name == "n_frequencies" and options.method != "rff"):
            raise ValueError(f"--method {options.method} has no --{name.replace('_', '-')}.")
    if bool(by) != (options.by is not None):
        raise ValueError(f"--method {options.method} {'needs' if by else 'has no'} --by.")
    verbose = False if options.quiet else None
    weigher = kind(**fixed, **given, random_state=options.seed, verbose=verbose)
    return weigher, {by: options.by} if by else {}
