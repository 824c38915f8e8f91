"""Weigh the rows of new files with a weigher that was saved."""

import argparse

import stablefit as sf
from stablefit._cli.job import flags_for, opened
from stablefit._cli.options import add_file_options
from stablefit._utils.messages import warn


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weigher", metavar="WEIGHER", help="from --save, or a weigher's save()")
    add_file_options(parser)


def run(options: argparse.Namespace) -> None:
    from sklearn.utils import get_tags

    from stablefit._cli import pages

    weigher = sf.load(options.weigher)
    if (needed := get_tags(weigher).target_tags.required) != (options.by is not None):
        raise ValueError(f"A {type(weigher).__name__} {'needs' if needed else 'takes no'} --by.")
    if weigher.sample_weight_name_ and not options.sample_weight:
        warn(
            f"The weigher was fitted with existing weights, {weigher.sample_weight_name_!r}. "
            "Without --sample-weight the output is only the factor to multiply those by."
        )
    options.exclude = [options.sample_weight] if options.sample_weight else []
    with (
        opened(options, [], [options.weigher]) as (stream, first),
        stream.writing(options.output, **flags_for(stream.writing, options)) as write,
    ):
        drift = weigher.drift(stream, options.by, options.sample_weight)
        summary = write(drift.weights)
    if first and options.json:
        print(pages.drift_json(weigher, summary, drift), end="")
    elif first and not options.quiet:
        print(summary, drift, sep="\n\n")
