"""What was read and written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from stablefit._data.disk import row_blocks
from stablefit._io.plan import ColumnPlan
from stablefit._io.source import Source
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.messages import counted, skipped_lines
from stablefit._utils.types import Array
from stablefit._utils.urls import shown

_SAMPLE_SIZE = 200_000


@dataclass(frozen=True, repr=False)
class Summary(Displayed):
    formats: dict[str, int]  # how many files were read in each way
    roles: dict[str, str]
    n_rows: int
    n_zero: int
    mean: float
    ess: float
    output: str
    sample: Array  # of the weights, evenly spaced
    skipped_files: dict[str, str] = field(default_factory=dict)  # each with its reason

    @classmethod
    def of(cls, source: Source, plan: ColumnPlan, weights: Array, output: str) -> "Summary":
        """The summary over all ranks, from this rank's `weights`."""
        sums = np.zeros(4)
        for (block,) in row_blocks(weights):
            squares = np.einsum("i,i", block, block)
            sums += np.r_[len(block), np.count_nonzero(block == 0), block.sum(), squares]
        count, n_zero, total, squares = source.total(sums).tolist()
        stride = 1 + int(count) // _SAMPLE_SIZE
        samples = [np.array(block[::stride]) for (block,) in row_blocks(weights)]
        return cls(
            formats=source.formats(),
            roles=plan.roles,
            n_rows=int(count),
            n_zero=int(n_zero),
            mean=total / max(count, 1),
            ess=total**2 / (count * squares or 1),
            output=shown(output),
            sample=source.concatenated(np.concatenate([[], *samples])),
            skipped_files=dict(source.skipped),
        )

    def _lines(self) -> list[str]:
        lines = [f"Read {counted(count, 'file')}: {note}" for note, count in self.formats.items()]
        lines += skipped_lines(self.skipped_files)
        zero = f", {self.n_zero:,} of them with a weight of 0" if self.n_zero else ""
        return [*lines, f"Wrote {self.n_rows:,} rows to {self.output}{zero}"]

    def _tables(self) -> Sequence[TextTable]:
        rows = [("Column", "used as")]
        for role, run in groupby(self.roles, self.roles.__getitem__):
            names = list(run)
            if len(names) > 4 and len(self.roles) > 60:
                names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
            rows += [(name, role) for name in names]
        width = max(len(role) for _, role in rows)
        return [[(name, role.ljust(width)) for name, role in rows]]
