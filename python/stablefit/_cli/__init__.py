"""The `stablefit` command. Each subcommand is a module with `configure` and `run`, which may
return an exit status."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

import stablefit as sf
from stablefit._cli import apply, bench, demo, diagnose, reweight
from stablefit._cli.parser import Parser
from stablefit._utils.display import printable
from stablefit._utils.messages import AS_FLAGS

_COMMANDS = {
    "diagnose": diagnose,
    "reweight": reweight,
    "apply": apply,
    "demo": demo,
    "bench": bench,
}


class _Version(argparse.Action):
    """Looks the version up only when asked, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"stablefit {sf.__version__}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("stablefit", description="Stable learning on compiled kernels.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.configure(commands.add_parser(name, help=summary, description=summary))
    for stream in (sys.stdout, sys.stderr):  # an ASCII locale cannot print every column's name
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = parser.parse_args(argv)
    as_flags = AS_FLAGS.set({"y": "--target" if options.command == "diagnose" else "--by"})

    def say(message: str) -> None:
        print(f"stablefit {options.command}: {printable(message)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = _COMMANDS[options.command].run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        AS_FLAGS.reset(as_flags)
    return status
