"""Options that several subcommands share."""

import argparse
from argparse import _ArgumentGroup as ArgumentGroup
from collections.abc import Callable


def integer_from(low: int, high: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and low <= int(text) and (high is None or int(text) <= high):
            return int(text)
        span = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise argparse.ArgumentTypeError(f"expected a whole number {span}, got {text!r}")

    return parse


def typed(text: str) -> str:
    """A name or a label as it was typed. In an ASCII locale Python leaves its UTF-8 undecoded."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def add_input_options(parser: argparse.ArgumentParser) -> ArgumentGroup:
    """Add the options for reading, and return the group of those about columns."""
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="paths or URLs of CSV, TSV, JSON lines, Parquet, Arrow, ORC, .npy or .mat files, of "
        "folders, or of Delta tables",
    )
    add = parser.add_argument
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    columns = parser.add_argument_group("columns")
    add = columns.add_argument
    add(
        "--sample-weight",
        type=typed,
        metavar="COLUMN",
        help="existing weights; new ones are multiplied by them",
    )
    add(
        "--missing",
        choices=["error", "drop", "fill"],
        default="error",
        help="drop: leave the row out, with a weight of 0; fill: the mean, or a level of its own; "
        "default: error, or for apply the fit's",
    )
    add(
        "--na",
        dest="na_values",
        action="append",
        default=[],
        type=typed,
        metavar="TEXT",
        help="another spelling of a missing value; repeatable",
    )
    add(
        "--keep",
        dest="keep_values",
        action="append",
        default=[],
        type=typed,
        metavar="TEXT",
        help="a label, such as NA, that is not a missing value; repeatable",
    )
    add = parser.add_argument_group("text files (detected by default)").add_argument
    add(
        "--delimiter",
        type=lambda text: {"tab": "\t", "\\t": "\t"}.get(text, text),
        metavar="CHARACTER",
    )
    add("--decimal", choices=[".", ","], metavar="{.|,}")
    add("--encoding")
    add("--header", action=argparse.BooleanOptionalAction)
    add(
        "--header-rows",
        type=integer_from(1),
        metavar="N",
        help="rows that the header takes; the first has the names",
    )
    add("--quoting", action=argparse.BooleanOptionalAction, help='whether " encloses a field')
    add("--skip-rows", type=integer_from(0), metavar="N", help="lines above the header")
    add("--skip-footer", type=integer_from(0), metavar="N", help="rows to leave out at the end")
    return columns


def add_file_options(parser: argparse.ArgumentParser) -> ArgumentGroup:
    """Add the options for reading and for writing weights, and return the group about columns."""
    columns = add_input_options(parser)
    add = columns.add_argument
    add(
        "--by",
        type=typed,
        metavar="COLUMN",
        help="the treatment for --method balance, or the environment for dvd",
    )
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        required=True,
        help="a path or URL: .csv, .tsv, either with .gz, .parquet, or .npy (the weights alone)",
    )
    add(
        "--weight-name",
        default="weight",
        type=typed,
        metavar="NAME",
        help="of the new column; default: weight",
    )
    add("--weights-only", action="store_true", help="write only the weights and an id column")
    add("--id", type=typed, metavar="COLUMN", help="that id column; default: a row number from 0")
    add("--escape-formulas", action="store_true", help="put ' before text such as =1+1 in a CSV")
    add("--json", action="store_true", help="print the summary as JSON, and nothing else")
    add = parser.add_argument_group("under torchrun").add_argument
    add(
        "--timeout",
        type=integer_from(1),
        default=1800,
        metavar="SECONDS",
        help="the longest wait for another rank; default: 1800",
    )
    return columns


def add_column_choice(columns: ArgumentGroup) -> None:
    for name, text in [
        ("columns", "use only these; default: all but identifiers, dates and free text"),
        ("exclude", "leave these out"),
        ("categorical", "use these as categories, whatever they hold"),
    ]:
        columns.add_argument(
            f"--{name}",
            nargs="+",
            action="extend",
            default=None if name == "columns" else [],
            type=typed,
            metavar="COLUMN",
            help=text,
        )
