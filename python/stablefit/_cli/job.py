"""What the commands that read files share: the ranks, and the input as the flags give it."""

import argparse
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import stablefit as sf
from stablefit._utils.atomic import check_apart
from stablefit._utils.extras import require


def flags_for(function: Callable[..., object], options: argparse.Namespace) -> dict[str, Any]:
    """The flags that have a value, and are named like the function's keywords."""
    names = inspect.signature(function).parameters
    return {name: v for name, v in vars(options).items() if name in names and v is not None}


@contextmanager
def opened(
    options: argparse.Namespace, outputs: list[str], inputs: list[str]
) -> Iterator[tuple["sf.Stream", bool]]:
    """The input, shared among the ranks that torchrun started, and whether this is the first.

    `outputs` and `inputs` are the command's other files.
    """
    given = flags_for(sf.Stream, options)
    given["exclude"] = [*given.get("exclude", []), *filter(None, [options.id])]
    stream = sf.Stream(options.inputs, **given, verbose=False if options.quiet else None)
    with _rank(options) as rank:
        if rank is not None:
            stream = sf.distributed.share(stream)
        files = [*stream.files(), *inputs]
        if not rank:
            rows = [options.output.replace("{rank}", "0")] if "output" in options else []
            check_apart([*rows, *outputs], files, rows)
        yield stream, not rank


@contextmanager
def _rank(options: argparse.Namespace) -> Iterator[int | None]:
    if os.environ.get("WORLD_SIZE", "1") == "1" or "MASTER_ADDR" not in os.environ:
        yield None
        return
    require("torch", "torch", "Running on several ranks")
    import torch
    import torch.distributed as dist

    on_gpu = "device" in options and options.device == "cuda" and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    try:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo", timeout=timedelta(seconds=options.timeout)
        )
    except RuntimeError as error:
        raise ConnectionError(f"The ranks could not meet: {error}") from None
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()
