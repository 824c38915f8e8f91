"""The `stablefit` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from stablefit._cli import apply, bench, demo, reweight
from stablefit._display import printable
from stablefit._runtime import __version__

_COMMANDS = {"reweight": reweight, "apply": apply, "demo": demo, "bench": bench}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="stablefit", description="Stable learning on compiled kernels.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"stablefit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    options = parser.parse_args(argv)

    def say(message: str) -> None:
        print(f"stablefit {options.command}: {printable(message)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
