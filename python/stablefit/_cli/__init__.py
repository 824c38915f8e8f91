"""The `stablefit` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence

from stablefit._cli import bench, demo
from stablefit._runtime import __version__

_COMMANDS = {"demo": demo, "bench": bench}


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
    try:
        _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except (ValueError, MemoryError) as error:
        print(f"stablefit {options.command}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
