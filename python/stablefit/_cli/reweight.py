"""Give each row of a table a weight under which its columns are less dependent. Leave
the target out, with --exclude."""

import argparse
import json
import warnings
from contextlib import ExitStack
from typing import Any

import stablefit as sf
from stablefit._cli.job import flags_for, opened
from stablefit._cli.options import add_column_choice, add_file_options, integer_from, typed
from stablefit._utils.atomic import atomic_write
from stablefit._utils.urls import open_binary

# The class, its fixed options, and the argument of its `fit` that --by gives.
_METHODS: dict[str, tuple[str, dict[str, str], str | None]] = {
    "rank": ("Decorrelator", {"features": "rank"}, None),
    "linear": ("Decorrelator", {"features": "linear"}, None),
    "rff": ("Decorrelator", {"features": "rff"}, None),
    "balance": ("ConfounderBalancer", {}, "y"),
    "target": ("TargetBalancer", {}, None),
    "global": ("GlobalBalancer", {}, None),
    "srdo": ("SRDO", {}, None),
    "dvd": ("DVD", {}, "environments"),
}
_PASSED = ["min_ess", "min_weight", "max_weight", "n_frequencies", "max_iter", "tol", "device"]
_PASSED += ["estimand", "reference"]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=_METHODS, default="rank", help="default: rank")
    add(
        "--min-ess",
        type=float,
        metavar="FRACTION",
        help="floor on the ESS; default: 0.5; 0.1 for balance; 0 for target, att and atc",
    )
    add("--min-weight", type=float, metavar="W", help="default: 0.05; 0 for target, att and atc")
    add("--max-weight", type=float, metavar="W", help="default: none")
    add("--n-frequencies", type=integer_from(1), metavar="K", help="for rff; default: 10")
    add("--max-iter", type=integer_from(1), metavar="N")
    add("--tol", type=float)
    add("--seed", type=integer_from(0, 2**32 - 1), default=0, help="default: 0")
    add("--device", help="cpu (default) or cuda")
    add = parser.add_argument_group("balancing").add_argument
    add(
        "--estimand",
        choices=["ate", "att", "atc"],
        help="the effect on all (default), the treated or the controls",
    )
    add("--reference", type=typed, metavar="LABEL", help="the control class; default: the least")
    add(
        "--outcome",
        type=typed,
        metavar="COLUMN",
        help="leave it out, and estimate the effect on it",
    )
    add(
        "--target",
        metavar="FILE",
        help="for --method target: a table, or .json of means and shares",
    )
    add_column_choice(add_file_options(parser))
    add = parser.add_argument_group("evidence").add_argument
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")
    add("--save", metavar="FILE", help="keep the weigher, for `stablefit apply`")


def run(options: argparse.Namespace) -> None:
    from stablefit._cli import pages

    weigher, by = _weigher(options)
    pages.check_names(options.report)
    outputs = [*options.report, *filter(None, [options.save])]
    options.exclude = [*(options.exclude or []), *filter(None, [options.outcome])]
    targets = [options.target] if options.target else []
    with (
        opened(options, outputs, targets) as (stream, first),
        ExitStack() as reports,
        stream.writing(options.output, **flags_for(stream.writing, options)) as write,
    ):
        weigher.fit(stream, sample_weight=options.sample_weight, **by)
        summary, report = write(weigher.weights_), weigher.report()
        estimate = None
        if options.outcome:
            with warnings.catch_warnings():  # the fit has warned of the balance
                warnings.filterwarnings("ignore", "The weights leave|Overlap is poor")
                estimate = weigher.estimate(options.outcome, X=stream)
            summary.roles[options.outcome] = "the outcome"
        names = getattr(weigher, "feature_names_in_", summary.roles)
        for name, cluster in zip(names, getattr(weigher, "clusters_", ()), strict=False):
            summary.roles[name] += f", in cluster {cluster}"
        for path in options.report if first else []:
            if pages.is_json(path):
                text = pages.weights_json(weigher, summary, options.missing, estimate)
            else:
                text = pages.weights_html(report, summary, estimate)
            file = reports.enter_context(atomic_write(path))
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
        if options.save and first:
            weigher.save(options.save, weights=False)
    if first and options.json:
        print(pages.weights_json(weigher, summary, options.missing, estimate), end="")
    elif first and not options.quiet:
        print(*filter(None, [summary, report, estimate]), sep="\n\n")


def _weigher(options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The weigher, and --by or --target as an argument of its `fit`."""
    name, fixed, by = _METHODS[options.method]
    kind = getattr(sf, name)
    given = {name: value for name in _PASSED if (value := getattr(options, name)) is not None}
    for name in given:
        if name not in kind().get_params() or (name == "n_frequencies" and options.method != "rff"):
            raise ValueError(f"--method {options.method} has no --{name.replace('_', '-')}.")
    if bool(by) != (options.by is not None):
        raise ValueError(f"--method {options.method} {'needs' if by else 'has no'} --by.")
    if (options.method == "target") != (options.target is not None):
        raise ValueError(
            f"--method {options.method} {'has no' if options.target else 'needs'} --target."
        )
    if options.outcome and options.method != "balance":
        raise ValueError(f"--method {options.method} has no --outcome.")
    if options.outcome and options.outcome in (options.by, options.sample_weight):
        raise ValueError("--outcome needs a column of its own.")
    if options.estimand in ("att", "atc"):  # spelled out, so that the JSON report has them
        given = {"min_ess": 0.0, "min_weight": 0.0, "tol": 1e-7} | given
    verbose = False if options.quiet else None
    weigher = kind(**fixed, **given, random_state=options.seed, verbose=verbose)
    if options.target:
        return weigher, {"target": _target(options)}
    return weigher, {by: options.by} if by else {}


def _target(options: argparse.Namespace) -> Any:
    if not options.target.lower().endswith(".json"):
        shared = {name: getattr(options, name) for name in ("missing", "na_values", "keep_values")}
        return sf.Stream(options.target, **shared, verbose=False if options.quiet else None)
    try:
        with open_binary(options.target) as file:
            content = json.load(file)
    except ValueError as error:
        raise ValueError(f"{options.target} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{options.target} is not a JSON object from columns to means or shares.")
    return content
