"""What was read and written."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from stablefit._data.disk import walk
from stablefit._io.reader import Reader
from stablefit._utils.display import Displayed, Table
from stablefit._utils.types import Array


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

    @classmethod
    def of(cls, reader: Reader, weights: Array, output: str) -> "Summary":
        comm, own = reader.source.comm, {part.label: part.note for part in reader.source.parts}
        notes = {label: note for rank in comm.gather(own) for label, note in rank.items()}
        sums = np.zeros(4)
        for (part,) in walk(weights):
            squares = np.einsum("i,i", part, part)
            sums += np.r_[len(part), np.count_nonzero(part == 0), part.sum(), squares]
        count, zero, total, squares = comm.sum(sums).tolist()
        stride = 1 + int(count) // 200_000
        sample = np.concatenate([[], *(np.array(part[::stride]) for (part,) in walk(weights))])
        mean, ess = total / max(count, 1), total**2 / (count * squares or 1)
        formats, sample = Counter(notes.values()), np.concatenate(comm.gather(sample))
        return cls(formats, dict(reader.roles), int(count), int(zero), mean, ess, output, sample)

    def _lines(self) -> list[str]:
        lines = [f"Read {count:,} file(s): {note}" for note, count in self.formats.items()]
        zero = f", {self.n_zero:,} of them with a weight of 0" if self.n_zero else ""
        return [*lines, f"Wrote {self.n_rows:,} rows to {self.output}{zero}"]

    def _tables(self) -> Sequence[Table]:
        rows = [("Column", "used as")]
        for role, run in groupby(self.roles, self.roles.__getitem__):
            names = list(run)
            if len(names) > 4 and len(self.roles) > 60:
                names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
            rows += [(name, role) for name in names]
        width = max(len(role) for _, role in rows)
        return [[(name, role.ljust(width)) for name, role in rows]]
