"""What `reweight` and `apply` share: the ranks, opening the input, and writing the rows."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from stablefit._atomic import atomic_write, check_target
from stablefit._disk import release
from stablefit._extras import require
from stablefit._stream import Stream
from stablefit._team import ALONE, Team
from stablefit._validation import Array


@contextmanager
def ranks(options: argparse.Namespace) -> Iterator[Team]:
    """The team that torchrun started, or this process alone."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "MASTER_ADDR" not in os.environ:
        yield ALONE
        return
    require("torch", "torch", "Running on several ranks")
    import torch
    import torch.distributed as dist

    from stablefit._torch_team import team_of

    on_gpu = getattr(options, "device", None) == "cuda" and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    try:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo", timeout=timedelta(seconds=options.timeout)
        )
    except RuntimeError as error:
        raise ConnectionError(f"The ranks could not meet: {error}") from None
    try:
        yield team_of()
    finally:
        dist.destroy_process_group()


class Job:
    """Opens the input, and checks what it can about the output before any long work."""

    def __init__(self, options: argparse.Namespace, team: Team, others: list[str | None]) -> None:
        from stablefit._io import write
        from stablefit._io.options import Options
        from stablefit._io.source import RANK

        self._options, self._team = options, team
        self._sharded = RANK in options.output
        self.output = options.output.replace(RANK, str(team.rank))
        self._writer = write.writer_for(self.output)
        self._alone = options.weights_only or self._writer is write.write_npy
        given = {f.name: getattr(options, f.name) for f in fields(Options) if f.name in options}
        given["exclude"] = [*given.get("exclude", []), *filter(None, [options.id])]
        self.stream = Stream(options.inputs)
        self.stream._options = Options(
            **given, verbose=False if options.quiet else None, as_flags=True
        )
        self.reader = self.stream._reader(team)
        source = self.reader.source
        self.reader.all_types = (
            self._writer is write.write_parquet and source.is_text and not self._alone
        )
        ids = self.stream._options.find([options.id] if options.id else [], source.names, "--id")
        self._passed = ids if self._alone else source.names
        if not options.weight_name.strip() or options.weight_name in (self._passed or ["row"]):
            raise ValueError(
                f"The output cannot take a new column {options.weight_name!r}. Choose another "
                "name with --weight-name."
            )
        write.check_writable(self._writer, [source.schema.field(name) for name in self._passed])
        self._writes = self._sharded or team.rank == 0
        with team.together():
            mine = [self.output] * self._writes + [p for p in others if p and team.rank == 0]
            _check_apart(
                mine, [*source.paths, *map(Path, filter(None, [vars(options).get("weigher")]))]
            )

    @contextmanager
    def writing(self, weights: Array) -> Iterator[None]:
        """Write the rows. The file appears only if the block, and every rank, then succeeds."""
        import pyarrow as pa

        source, team = self.reader.source, self._team
        kinds = {
            name: self.reader.roles[name].plain_type if self.reader.all_types else None
            for name in self._passed
        }
        columns = [(name, kind or source.schema.field(name).type) for name, kind in kinds.items()]
        schema = pa.schema(
            [*(columns or [("row", pa.int64())]), (self._options.weight_name, pa.float64())]
        )
        if not self._alone:
            schema = schema.with_metadata(source.schema.metadata or {})
        batches = self._batches(weights, schema, sum(team.gather(len(weights))[: team.rank]))
        if not self._sharded:
            batches = team.funnel(batches)
        if not self._writes:
            list(batches)
            with team.together():
                yield
            return
        with atomic_write(self.output) as file:
            self._writer(file, schema, batches)
            with team.together():
                file.flush()
                yield

    def _batches(self, weights: Array, schema: Any, offset: int) -> Iterator[Any]:
        import pyarrow as pa

        from stablefit._io import values
        from stablefit._io.encode import column_values

        source, existing, start = self.reader.source, self._options.sample_weight, 0
        needed = list(dict.fromkeys([*self._passed, *filter(None, [existing])]))
        step = 1 << 17
        blank = (
            pa.record_batch({"": pa.nulls(min(step, len(weights) - i))})
            for i in range(0, len(weights), step)
        )
        for batch in (b for b, _ in source.batches(needed, "Writing")) if needed else blank:
            part = np.array(weights[start : start + len(batch)])
            start += len(batch)
            if len(part) < len(batch):
                break
            if existing:
                part *= np.nan_to_num(
                    column_values(batch[existing], self.reader.roles[existing], source.options)
                )
            columns = [
                column
                if column.type == field.type
                else values.labels(column, source.options.missing_words).cast(field.type)
                for column, field in zip(batch.columns[: len(self._passed)], schema, strict=False)
            ]
            numbers = np.arange(offset + start - len(batch), offset + start)
            yield pa.record_batch([*(columns or [numbers]), part], schema=schema)
            release(weights)
        if start != len(weights):
            raise ValueError("The input changed while it was being read.")


def _check_apart(outputs: list[str], inputs: list[Path]) -> None:
    targets = [check_target(path) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        if targets.count(target) > 1:
            raise ValueError(f"{path} is named for two outputs.")
        for source in inputs:
            if target.exists() and target.samefile(source):
                raise ValueError(f"{path} is also an input. Write to another file.")
    for source in inputs:
        if targets and source.is_dir() and targets[0].is_relative_to(source.resolve()):
            raise ValueError(f"{outputs[0]} is inside the input folder {source}. Write elsewhere.")
