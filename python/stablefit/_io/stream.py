from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stablefit._data.columns import lazy_kind
from stablefit._data.comm import ALONE, Comm
from stablefit._data.schema import Reading
from stablefit._data.table import Table
from stablefit._io.options import Options, as_paths
from stablefit._utils.types import Array, FilePath, TableLike

if TYPE_CHECKING:
    from stablefit._io.reader import Reader
    from stablefit._io.source import Source
    from stablefit._io.summary import Summary


@dataclass(eq=False, repr=False)
class Stream(Options):
    """Files or batches for a weigher's ``fit`` and ``weigh``, read in bounded memory.

    The columns in use are copied once to a temporary file, in the folder that ``TMPDIR`` names, and
    later fits on the same Stream reuse it. ``y`` and ``sample_weight`` are then columns' names.

    Parameters
    ----------
    source : path, URL, list of them, array, lazy table or iterable
        CSV, TSV or JSON lines (gzip and zstd too), Parquet, Arrow, ORC, .npy or .mat files, folders
        of them, or a Delta table; a memory map; a pyarrow dataset, a ``DeltaTable``, a polars lazy
        frame, or anything with the Arrow stream interface; or batches, each an array, a data frame
        or an Arrow batch. An iterable is walked once.
    columns : sequence of str, optional
        The columns to use. By default all but identifiers, dates and free text. Columns with no
        names are x0, x1 and so on.
    exclude : sequence of str
    categorical : sequence of str
        Columns to use as categories, whatever they hold.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`. "error" leaves the choice to the weigher.
    na_values : sequence of str
        More spellings of a missing value.
    keep_values : sequence of str
        Labels in text files, such as "NA", that are not missing values.
    delimiter, decimal, encoding : str, optional
    header, quoting : bool, optional
    skip_rows, skip_footer : int, optional
        The layout of text files: lines above the header, and rows to leave out at the end. By
        default these are detected, and a doubt is an error that names the option.
    verbose : bool, optional
        Whether to show progress. By default, once reading has taken two seconds.

    Examples
    --------
    >>> np.save("rows.npy", sf.datasets.make_selection_bias(500, 10, random_state=0)[0])
    >>> stream = sf.Stream("rows.npy", exclude=["x0"])
    >>> with stream.writing("weighted.csv") as write:
    ...     summary = write(sf.Decorrelator().fit(stream).weights_)
    >>> summary.n_rows, stream.roles_["x0"]
    (500, 'left out: excluded')
    """

    source: TableLike

    def __post_init__(self) -> None:
        super().__post_init__()
        self._comm = ALONE  # `distributed.share` sets it
        self._opened: Source | None = None
        self._learned: tuple[object, Table, Reader] | None = None
        self._last: Reader | None = None

    @property
    def roles_(self) -> dict[str, str]:
        """How the last fit used each column, in words. Without a fit, how the last `weigh` did."""
        if self._last is None:
            raise AttributeError("roles_ is set once a weigher has read the Stream.")
        return dict((self._learned[2] if self._learned else self._last).roles)

    def files(self) -> list[Path | str]:
        """The files and folders that are read. A URL is a string."""
        return list(self._open(self._comm).paths)

    def writing(
        self,
        path: FilePath,
        *,
        weight_name: str = "weight",
        weights_only: bool = False,
        id: str | None = None,
        sample_weight: str | None = None,
        escape_formulas: bool = False,
    ) -> AbstractContextManager[Callable[[Array], "Summary"]]:
        """A context that gives ``write(weights)``, which copies the rows with a weight for each.

        The output is checked on entry, before any long work, and appears only if the whole block
        succeeds. ``write`` returns a printable summary with ``n_rows``, ``n_zero``, ``mean``,
        ``ess``, ``roles``, and a ``sample`` of the weights.

        Parameters
        ----------
        path : str, Path or URL
            .csv or .tsv, either with .gz; .parquet; or .npy, which holds the weights alone.
        weight_name : str, default="weight"
        weights_only : bool, default=False
            Write only the weights and the column `id`, or else a row number.
        id : str, optional
        sample_weight : str, optional
            A column of existing weights. The output is their product with the new ones.
        escape_formulas : bool, default=False
            Put ``'`` before text that a spreadsheet would run. Otherwise such text gets a warning.
        """
        from stablefit._io.output import Output

        source = self._open(self._comm)
        output = Output(source, path, weight_name, weights_only, id, escape_formulas)
        return output.writing(lambda: self._last or self._reader("error"), sample_weight)

    def _open(self, comm: Comm) -> "Source":
        from stablefit._io.source import Source

        if self._opened is None or self._opened.comm.size != comm.size:
            self._opened, self._learned = Source(self.source, self, comm), None
        return self._opened

    def _reader(self, missing: str, known: Reading | None = None, comm: Comm = ALONE) -> "Reader":
        source = self._open(comm if comm.size > 1 else self._comm)
        from stablefit._io.reader import Reader

        options = self if self.missing != "error" else replace(self, missing=missing)
        self._last = Reader(source, options, known)
        return self._last

    def _learn(
        self, missing: str, y: str | None, weight: str | None, comm: Comm, label: str | None = None
    ) -> Table:
        """`label` is a column to read as a category, even if it is excluded."""
        reader, asked = self._reader(missing, None, comm), repr((missing, y, weight, label))
        if self._learned is None or self._learned[0] != asked:
            self._learned = asked, reader.learn(y, weight, label), reader
        _, table, self._last = self._learned
        return table


def as_stream(X: TableLike) -> Stream | None:
    """X as a Stream if it is one, or is paths or an iterator."""
    if isinstance(X, Stream):
        return X
    return Stream(X) if isinstance(X, Iterator) or as_paths(X) or lazy_kind(X) else None
