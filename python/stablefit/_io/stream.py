from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sklearn.utils.validation import check_is_fitted

from stablefit._data.columns import lazy_kind
from stablefit._data.comm import ALONE, Comm
from stablefit._data.encoded_table import EncodedTable
from stablefit._data.schema import Reading
from stablefit._io.options import FitColumns, Options, as_paths
from stablefit._utils.messages import option, warn
from stablefit._utils.types import Array, Estimator, FilePath, TableLike
from stablefit._utils.warning_classes import OutputWarning

if TYPE_CHECKING:
    from stablefit._io.loader import Loader
    from stablefit._io.output import Output
    from stablefit._io.source import Source
    from stablefit._io.summary import Summary


_MOST_KEPT_VALUES = 1 << 26


@dataclass(eq=False, repr=False)
class Stream(Options):
    """Files or batches for a weigher's ``fit`` and ``weigh``, read in bounded memory.

    The columns in use are copied once to a temporary file, in the folder that ``TMPDIR`` names, and
    later fits on the same Stream reuse it. A large one is given up before the rows are written, to
    make room for them. ``y`` and ``sample_weight`` are columns' names.

    Parameters
    ----------
    source : path, URL, list of them, array, lazy table or iterable
        CSV, TSV or JSON lines (gzip and zstd too), Parquet, Arrow, ORC, .npy or .mat files, folders
        of them, or a Delta table; a memory map; a pyarrow dataset, a ``DeltaTable``, a polars lazy
        frame, or anything with the Arrow stream interface; or batches, each an array, a data frame
        or an Arrow batch. An iterable is read once.
    columns : sequence of str, optional
        The columns to use. By default all but identifiers, dates and free text, which are left out
        with a `ColumnWarning`. Columns with no names are x0, x1 and so on.
    exclude : sequence of str
    categorical : sequence of str
        Columns to use as categories, whatever they hold.
    outcome : str or sequence of str, optional
        The columns for a balancer's ``estimate``. They are no covariates, and "drop" covers them.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`. "error" leaves the choice to the weigher. If it is not given, new
        rows take the choice of the Stream that the weigher was fitted to.
    na_values : sequence of str
        More spellings of a missing value. A number stands for that number in any spelling.
    keep_values : sequence of str
        Labels in text files, such as "NA", that are not missing values.
    delimiter, decimal, encoding : str, optional
    header, quoting : bool, optional
    header_rows, skip_rows, skip_footer : int, optional
        The layout of text files. The counts are of the header's rows, whose first has the names, of
        lines above the header, and of rows to leave out at the end. By default these are detected,
        and a doubt is an error or a warning that names the option.
    like : fitted weigher, optional
        ``weigh`` and ``drift`` follow the fit's options in any case. With this, `writing` does too:
        it opens the files as the fit did, and multiplies by the fit's column of existing weights.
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
    like: Estimator = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._comm = ALONE  # `distributed.share` sets it
        self._opened: Source | None = None
        self._learned: _Learned | None = None  # the last fit's
        self._weighed: Loader | None = None  # the last one that read new rows
        if self.like is not None:
            check_is_fitted(self.like, "_schema")
            self._followed = self.like._schema.reading

    @property
    def roles_(self) -> dict[str, str]:
        """How the last fit used each column, in words. Without a fit, how the last `weigh` did."""
        if self._last is None:
            raise AttributeError("roles_ is set once a weigher has read the Stream.")
        return self._last.plan.roles

    def files(self) -> list[Path | str]:
        """The files and folders that are read. A URL is a string."""
        return list(self._open(self._comm).paths)

    def skipped_files(self) -> dict[str, str]:
        """The files and folders under the inputs that are not read, each with the reason."""
        return dict(self._open(self._comm).skipped)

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
        ``ess``, ``roles``, ``skipped_files``, and a ``sample`` of the weights. It refuses an input
        that has changed since this Stream first read it.

        Parameters
        ----------
        path : str, Path or URL
            .csv or .tsv, either with .gz; .parquet; or .npy, which holds the weights alone.
        weight_name : str, default="weight"
        weights_only : bool, default=False
            Write only the weights and the column `id`, or else a row number.
        id : str, optional
        sample_weight : str, optional
            A column of existing weights. The output is their product with the new ones. With
            ``like`` the default is the fit's column, and "" means none.
        escape_formulas : bool, default=False
            Put ``'`` before text that a spreadsheet would run. Otherwise such text gets a warning.
        """
        from stablefit._io.output import Output

        def output() -> Output:
            source = self._open(self._comm)
            return Output(source, path, weight_name, weights_only, id, escape_formulas)

        output()  # which checks what it can
        if sample_weight is None:
            sample_weight = self._weights_to_multiply_by()
        return self._writing(output, sample_weight)

    @contextmanager
    def _writing(
        self, output: Callable[[], "Output"], existing: str | None
    ) -> Iterator[Callable[[Array], "Summary"]]:
        """The output is made only to write, since by then a weigher may have reopened the files."""
        with ExitStack() as stack:

            def write(weights: Array) -> "Summary":
                self._make_room()
                writing = output().writing(lambda: self._last or self._loader("error"), existing)
                return stack.enter_context(writing)(weights)

            yield write

    def _make_room(self) -> None:
        """Let go of a large copy of the training rows, and keep the plan."""
        if self._learned is None or self._learned.table is None:
            return
        rows = self._learned.table.rows
        # Ranks keep theirs, since they must all read again or none.
        if rows.is_whole and rows.count * rows.width > _MOST_KEPT_VALUES:
            self._learned = self._learned._replace(table=None)

    def _weights_to_multiply_by(self) -> str | None:
        fitted = None if self.like is None else self._followed
        name = self._fitted_weights(fitted)
        if fitted and fitted.weight_column and name is None:
            warn(
                f"The weigher was fitted with existing weights, {fitted.weight_column!r}. Without "
                f"{option('sample_weight')} the output is only the factor to multiply those by.",
                OutputWarning,
            )
        return name

    def _fitted_weights(self, fitted: Reading | None) -> str | None:
        """The fit's column of existing weights, if its plan was saved and these rows have it."""
        name = fitted.weight_column if fitted and fitted.roles else None
        return name if name in self._open(self._comm).names else None

    @property
    def _last(self) -> "Loader | None":
        """The one whose plan is shown and written by. Nothing but another fit replaces a fit's."""
        return self._learned.loader if self._learned else self._weighed

    def _open(self, comm: Comm) -> "Source":
        from stablefit._io.source import Source

        if self._opened is None or self._opened.comm.size != comm.size:
            self._opened, self._learned = Source(self.source, self, comm), None
        return self._opened

    def _follow(self, fitted: Reading | None) -> None:
        """Open text files with a fit's layout, unless rows have been read with another."""
        is_free = self._followed is None and self._last is None and as_paths(self.source)
        if fitted and fitted.layout and is_free:
            self._followed, self._opened = fitted, None

    def _loader(self, missing: str, fitted: Reading | None = None, comm: Comm = ALONE) -> "Loader":
        """`missing` is the weigher's own policy. For new rows, `fitted` is the fit's."""
        self._follow(fitted)
        source = self._open(comm if comm.size > 1 else self._comm)
        from stablefit._io.loader import Loader  # after `_open`, which checks for pyarrow

        return Loader(source, self, fitted, missing)

    def _gave(self, matrix: object) -> bool:
        """Whether that is the matrix of the last fit."""
        table = self._learned.table if self._learned else None
        return table is not None and table.rows.X is matrix

    def _learn(self, missing: str, columns: FitColumns, comm: Comm) -> EncodedTable:
        """The training rows, which a second fit with the same arguments reuses."""
        loader, asked = self._loader(missing, None, comm), repr((missing, columns))
        table = self._learned.table if self._learned and self._learned.asked == asked else None
        if table is None:
            table = loader.learn(columns)
            self._learned = _Learned(asked, table, loader)
        return table


class _Learned(NamedTuple):
    asked: str  # the fit's arguments
    table: EncodedTable | None
    loader: "Loader"


def as_stream(X: TableLike) -> Stream | None:
    """X as a Stream if it is one, or is paths or an iterator."""
    if isinstance(X, Stream):
        return X
    return Stream(X) if isinstance(X, Iterator) or as_paths(X) or lazy_kind(X) else None
