"""Weigh the rows of new files with a weigher that was saved."""

import argparse
import warnings

from stablefit._cli.job import Job, ranks
from stablefit._cli.options import add_file_options
from stablefit._cli.summary import Summary
from stablefit._weighers.storage import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weigher", metavar="WEIGHER", help="from --save, or a weigher's save()")
    add_file_options(parser)


def run(options: argparse.Namespace) -> None:
    weigher = load(options.weigher)
    if weigher._weighs_on_y != (options.by is not None):
        verb = "needs" if weigher._weighs_on_y else "takes no"
        raise ValueError(f"A {type(weigher).__name__} {verb} --by.")
    reading = weigher._schema.reading
    if reading and reading.weight_column and not options.sample_weight:
        warnings.warn(
            f"The weigher was fitted with existing weights, {reading.weight_column!r}. Without "
            "--sample-weight the output is only the factor to multiply those by.",
            stacklevel=1,
        )
    with ranks(options) as team:
        job = Job(options, team, [])
        table = weigher._read_stream(job.reader, options.by, options.sample_weight)
        with team.together():
            weights = weigher._weigh_table(table)
        summary = Summary.of(job.reader, weights, options.output)
        with job.writing(weights):
            pass
    if team.rank == 0 and not options.quiet:
        print(
            f"{summary}\n\nMean weight {summary.mean:.3f}, effective sample size {summary.ess:.1%}"
        )
