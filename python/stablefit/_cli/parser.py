"""A parser in which no option that is given twice loses one of its values."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from stablefit._utils.urls import scrubbed


class Parser(argparse.ArgumentParser):
    """An option that takes a list collects all its values. Any other refuses a second value.

    This holds for every option that is added to it, to its groups or to its subcommands.
    """

    def __init__(self, prog: str | None = None, **settings: str) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)  # type: ignore[arg-type]
        self.register("action", None, _Store)
        self.register("action", "store", _Store)
        self.register("action", argparse.BooleanOptionalAction, _Switch)

    def error(self, message: str) -> NoReturn:
        super().error(scrubbed(message))  # it repeats arguments, which may be URLs


class _Store(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        given = _given(namespace)
        if self.nargs in ("+", "*") and isinstance(values, list):
            given[self.dest] = (
                [*vars(namespace)[self.dest], *values] if self.dest in given else values
            )
        elif given.setdefault(self.dest, values) != values:
            problem = f"takes one value, and was given {given[self.dest]} and then {values}"
            raise argparse.ArgumentError(self, problem)
        setattr(namespace, self.dest, given[self.dest])


class _Switch(argparse.BooleanOptionalAction):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        if _given(namespace).setdefault(self.dest, option_string) != option_string:
            raise argparse.ArgumentError(self, "give one of the two")
        super().__call__(parser, namespace, values, option_string)


def _given(namespace: argparse.Namespace) -> dict[str, object]:
    """What the command line has set so far, as against the defaults."""
    return vars(namespace).setdefault("_given", {})
