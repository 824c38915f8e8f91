"""Weigh the rows of new files with a weigher that was saved, and check them for drift."""

import argparse
import sys
from contextlib import ExitStack, suppress

import stablefit as sf
from stablefit._cli.job import flags_for, opened
from stablefit._cli.options import add_file_options

GATE_FAILED = 3
# The options of a weigher's `drift`, which has their defaults.
_THRESHOLDS = {
    "max_correlation": "how much more correlation a weighted pair may have; default: 0.5",
    "max_imbalance": "how many deviations further off a balanced mean may be; default: 0.2",
    "min_ess_ratio": "the least effective sample size, over the fit's; default: 0.5",
    "max_missing": "how far a column's share of missing values may rise; default: 0.25",
    "min_variance_ratio": "the least variance of a column's ranks, over the fit's; default: 0.1",
    "max_shift": "how many deviations a mean may move; default: any",
}


class _WithheldError(Exception):
    """Leaves the block that writes the output, so that no output appears."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weigher", metavar="WEIGHER", help="from --save, or a weigher's save()")
    add_file_options(parser)
    parser.set_defaults(missing=None)
    add = parser.add_argument_group("drift").add_argument
    add(
        "--fail-on-drift",
        action="store_true",
        help=f"write no rows and exit with status {GATE_FAILED} if the weights no longer work or "
        "the data is broken, as the thresholds below say",
    )
    for name, text in _THRESHOLDS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar="X", help=text)
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")


def run(options: argparse.Namespace) -> int:
    from sklearn.utils import get_tags

    from stablefit._cli import pages

    pages.check_names(options.report)
    weigher = sf.load(options.weigher)
    needed = get_tags(weigher).target_tags.required
    if needed and options.by is None:
        options.by = weigher.y_name_
    if needed != (options.by is not None):
        raise ValueError(f"A {type(weigher).__name__} {'needs' if needed else 'takes no'} --by.")
    if options.missing:
        weigher.set_params(missing=options.missing)
    options.like = weigher
    thresholds = {name: value for name in _THRESHOLDS if (value := vars(options)[name]) is not None}
    with (
        opened(options, options.report, [options.weigher]) as (stream, first),
        ExitStack() as reports,
        suppress(_WithheldError),
        stream.writing(options.output, **flags_for(stream.writing, options)) as write,
    ):
        drift = weigher.drift(stream, options.by, options.sample_weight, **thresholds)
        is_withheld = options.fail_on_drift and bool(drift.failures)
        summary = None if is_withheld else write(drift.weights)
        as_json = pages.drift_json(weigher, stream, summary, drift)
        for path in options.report if first else []:
            text = as_json if pages.is_json(path) else pages.drift_html(weigher, summary, drift)
            reports.enter_context(pages.writing(path, text))
        if is_withheld:
            raise _WithheldError
    if first and options.json:
        print(as_json, end="")
    elif first and not options.quiet:
        print(*filter(None, [summary, drift]), sep="\n\n")
    if first and is_withheld:
        print("stablefit apply: the gate failed, so no rows were written.", file=sys.stderr)
    return GATE_FAILED if is_withheld else 0
