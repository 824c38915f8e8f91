"""Say which columns' effects on a target are unlikely to hold in other rows."""

import argparse

import stablefit as sf
from stablefit._cli.job import flags_for
from stablefit._cli.options import add_column_choice, add_input_options, typed
from stablefit._utils.atomic import atomic_write, check_apart
from stablefit._utils.display import printable
from stablefit._utils.messages import skipped_lines


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, type=typed, metavar="COLUMN", help="the column to predict")
    add(
        "--environments",
        type=typed,
        metavar="COLUMN",
        help="where each row is from: a site, a year",
    )
    add(
        "--task",
        choices=["auto", "regression", "classification"],
        default="auto",
        help="auto takes labels, and up to 20 whole numbers, as classes",
    )
    add("--json", action="store_true", help="print JSON in place of text")
    add("--report", action="append", default=[], metavar="FILE", help=".json or .html; repeatable")
    add_column_choice(add_input_options(parser))


def run(options: argparse.Namespace) -> None:
    from stablefit._cli import pages

    pages.check_names(options.report)
    stream = sf.Stream(
        options.inputs, **flags_for(sf.Stream, options), verbose=False if options.quiet else None
    )
    check_apart(options.report, stream.files(), [])
    found = sf.diagnose(stream, options.target, **flags_for(sf.diagnose, options))
    unused = {name: role for name, role in stream.roles_.items() if role.startswith("left out")}
    skipped = stream.skipped_files()
    for path in options.report:
        page = pages.diagnosis_json if pages.is_json(path) else pages.diagnosis_html
        with atomic_write(path) as file:
            file.write(
                page(found, options.target, unused, skipped).encode(errors="backslashreplace")
            )
    if options.json:
        print(pages.diagnosis_json(found, options.target, unused, skipped), end="")
    elif not options.quiet:
        print(found)
        notes = [*(f"{name!r} is {role}" for name, role in unused.items()), *skipped_lines(skipped)]
        if notes:
            print("", *map(printable, notes), sep="\n")
