"""No option that is given twice loses a value."""

import argparse

import pytest

from stablefit._cli import _COMMANDS, main
from stablefit._cli.parser import Parser

REQUIRED = {"reweight": "in -o o", "apply": "w in -o o", "diagnose": "in --target y"}


def parser_of(command):
    parser = Parser()
    _COMMANDS[command].configure(parser)
    return parser


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_option_keeps_both_values_or_refuses(command, capsys):
    parser = parser_of(command)
    for action in parser._actions:
        if not action.option_strings or action.nargs == 0:
            continue
        flag = action.option_strings[-1]
        values = list(action.choices or (["2x2", "3x3"] if flag == "--shape" else ["2", "3"]))[:2]
        arguments = [*REQUIRED.get(command, "").split(), *(f"{flag}={v}" for v in values)]
        try:
            kept = vars(parser.parse_args(arguments))[action.dest]
        except SystemExit:
            assert f"{flag}: takes one value" in capsys.readouterr().err
        else:
            assert isinstance(kept, list) and len(kept) == 2, flag


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "--by y --by later",
            "--by: takes one value, and was given y and then later",
        ),
        ("--missing error --missing drop", "--missing: takes one value"),
        ("--header --no-header", "--header/--no-header: give one of the two"),
    ],
)
def test_a_second_value_is_a_bad_option(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(f"reweight in.csv -o o.csv {options}".split())
    assert message in capsys.readouterr().err


def test_the_same_value_may_come_twice_and_a_default_is_no_value():
    parser = Parser()
    parser.add_argument("--size", nargs="+", default=["0"])
    parser.add_argument("--name", default="a")
    parser.add_argument("--on", action=argparse.BooleanOptionalAction)
    line = "--size 1 --name b --on --size 2 3 --name b --on"
    for _ in range(2):
        options = parser.parse_args(line.split())
        assert (options.size, options.name, options.on) == (["1", "2", "3"], "b", True)
