"""Give each row of a table a weight under which its columns are less dependent. Leave
the target out, with --exclude."""

import argparse
import json
import warnings
from collections import Counter
from contextlib import ExitStack
from typing import Any, TypeAlias

import stablefit as sf
from stablefit._cli.job import flags_for, opened
from stablefit._cli.options import add_column_choice, add_file_options, integer_from, typed
from stablefit._utils.urls import file_name, open_binary, shown
from stablefit._utils.warning_classes import BalanceWarning

Weigher: TypeAlias = (
    "sf.Decorrelator | sf.ConfounderBalancer | sf.TargetBalancer | sf.GlobalBalancer | sf.SRDO"
    " | sf.DVD"
)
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
_PASSED += ["estimand", "reference", "objective"]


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
    add(
        "--objective",
        choices=["quadratic", "entropy"],
        help="entropy is entropy balancing, or raking; default: quadratic",
    )
    add("--reference", type=typed, metavar="LABEL", help="the control class; default: the least")
    add(
        "--outcome",
        action="append",
        type=typed,
        metavar="COLUMN",
        help="estimate the effect on it, or its mean in the target; it is no covariate, and "
        "--missing drop covers it; repeatable",
    )
    add(
        "--clusters",
        type=typed,
        metavar="COLUMN",
        help="groups of rows that were sampled or treated together; no covariate unless named in "
        "--columns or --categorical",
    )
    add("--strata", type=typed, metavar="COLUMN", help="the strata of the sampling design")
    add(
        "--target",
        metavar="FILE",
        help="for --method target: a table, or .json of means, shares or counts",
    )
    add("--target-weight", type=typed, metavar="COLUMN", help="weights or counts in that table")
    add_column_choice(add_file_options(parser))
    add = parser.add_argument_group("evidence").add_argument
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")
    add("--save", metavar="FILE", help="keep the weigher, for `stablefit apply`")


def run(options: argparse.Namespace) -> None:
    from stablefit._cli import pages

    weigher, by = _weigher(options)
    chosen = [*(options.columns or ()), *options.categorical]
    if options.clusters and options.clusters not in chosen:
        options.exclude = [*options.exclude, options.clusters]
    pages.check_names(options.report)
    outputs = [*options.report, *filter(None, [options.save])]
    targets = [options.target] if options.target else []
    with (
        opened(options, outputs, targets) as (stream, first),
        ExitStack() as reports,
        stream.writing(options.output, **flags_for(stream.writing, options)) as write,
    ):
        weigher.fit(stream, sample_weight=options.sample_weight, **by)
        estimates = _estimates(weigher, stream, options)
        summary, report = write(weigher.weights_), weigher.report()
        summary.roles.update(dict.fromkeys(estimates, "the outcome"))
        estimate = next(iter(estimates.values())) if len(estimates) == 1 else estimates or None
        if isinstance(weigher, sf.DVD):
            names = getattr(weigher, "feature_names_in_", summary.roles)
            for name, cluster in zip(names, weigher.clusters_, strict=False):
                summary.roles[name] += f", in cluster {cluster}"
        for path in options.report if first else []:
            if pages.is_json(path):
                text = pages.weights_json(weigher, summary, options.missing, estimates)
            else:
                text = pages.weights_html(weigher, summary, summary.sample, estimate)
            reports.enter_context(pages.writing(path, text))
        if options.save and first:
            weigher.save(options.save, weights=False)
    if first and options.json:
        print(pages.weights_json(weigher, summary, options.missing, estimates), end="")
    elif first and not options.quiet:
        print(*filter(None, [summary, report, estimate]), sep="\n\n")


def _estimates(weigher: Weigher, stream: "sf.Stream", options: argparse.Namespace) -> Any:
    """By the outcome's name."""
    if not (options.outcome and isinstance(weigher, sf.ConfounderBalancer | sf.TargetBalancer)):
        return {}
    with warnings.catch_warnings(action="ignore", category=BalanceWarning):  # the fit has warned
        return weigher.estimate(
            options.outcome, X=stream, clusters=options.clusters, strata=options.strata
        )


def _weigher(options: argparse.Namespace) -> tuple[Weigher, dict[str, object]]:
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
    if options.target_weight is not None and not options.target:
        raise ValueError(f"--method {options.method} has no --target-weight.")
    _check_estimate_flags(options)
    verbose = False if options.quiet else None
    weigher = kind(**fixed, **given, random_state=options.seed, verbose=verbose)
    if options.target:
        return weigher, {"target": _target(options), "target_weight": options.target_weight}
    return weigher, {by: options.by} if by else {}


def _check_estimate_flags(options: argparse.Namespace) -> None:
    if options.outcome and options.method not in ("balance", "target"):
        raise ValueError(f"--method {options.method} has no --outcome.")
    if {options.by, options.sample_weight} & set(options.outcome or ()):
        raise ValueError("--outcome needs a column of its own.")
    if (options.clusters or options.strata) and not options.outcome:
        raise ValueError(
            "--clusters and --strata shape an estimate's error, so they need --outcome."
        )


def _target(options: argparse.Namespace) -> "sf.Stream | dict[str, object]":
    if not file_name(options.target).lower().endswith(".json"):
        return sf.Stream(
            options.target,
            missing=options.missing,
            na_values=options.na_values,
            keep_values=options.keep_values,
            verbose=False if options.quiet else None,
        )
    label = shown(options.target)
    try:
        with open_binary(options.target) as file:
            content = json.load(file, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"{label} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{label} is not a JSON object from columns to means or shares.")
    return content


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"--target names {key!r} twice in one object.")
    return dict(pairs)
