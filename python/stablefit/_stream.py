import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stablefit._team import Team

if TYPE_CHECKING:
    from stablefit._io.reader import Reader


class Stream:
    """Files or batches for a weigher's ``fit`` and ``weigh``, read in bounded memory.

    The columns in use are copied once to a temporary file, in the folder that ``TMPDIR`` names, and
    later fits on the same Stream reuse it. ``y`` and ``sample_weight`` are then columns' names.

    Parameters
    ----------
    source : path, list of paths, array or iterable
        CSV or TSV (gzip too), Parquet, .npy or .mat files, or folders of them; a memory map; or
        batches, each an array, a data frame or an Arrow batch. An iterable is walked once.
    columns : sequence of str, optional
        The columns to use. By default all but identifiers, dates and free text. Columns with no
        names are x0, x1 and so on.
    exclude : sequence of str
    categorical : sequence of str
        Columns to use as categories, whatever they hold.
    missing : {"error", "drop", "fill"}, default="error"
        "drop" leaves a row with a missing value out of the fit, and gives it a weight of 0. "fill"
        takes a number's mean, and makes a missing label a level of its own.
    na_values : sequence of str
        More spellings of a missing value.
    keep_values : sequence of str
        Labels, such as "NA", that are not missing values.
    delimiter, decimal, encoding : str, optional
    header, quoting : bool, optional
    skip_rows, skip_footer : int, optional
        The layout of text files: lines above the header, and rows to leave out at the end. By
        default these are detected, and a doubt is an error that names the option.
    verbose : bool, optional
        Whether to show progress. By default, once reading has taken two seconds.

    Attributes
    ----------
    roles_ : dict
        How the last fit or ``weigh`` used each column, in words.
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        categorical: Sequence[str] = (),
        missing: str = "error",
        na_values: Sequence[str] = (),
        keep_values: Sequence[str] = (),
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        quoting: bool | None = None,
        skip_rows: int | None = None,
        skip_footer: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        from stablefit._io.options import Options

        self._options = Options(
            None if columns is None else _texts(columns),
            _texts(exclude),
            _texts(categorical),
            missing,
            _texts(na_values),
            _texts(keep_values),
            quoting,
            delimiter,
            decimal,
            encoding,
            header,
            skip_rows,
            skip_footer,
            verbose,
        )
        self._source = source
        self._opened: Reader | None = None

    @property
    def roles_(self) -> dict[str, str]:
        if self._opened is None:
            raise AttributeError("roles_ is set once a weigher has read the Stream.")
        return {name: str(role) for name, role in self._opened.roles.items()}

    def _reader(self, team: Team) -> "Reader":
        from stablefit._io.reader import Reader

        if self._opened is None or self._opened.team.size != team.size:
            self._opened = Reader(self._source, self._options, team)
        return self._opened


def as_stream(X: Any) -> Stream | None:
    """X as a Stream if it is one, or is paths or an iterator."""
    paths = X if isinstance(X, list | tuple) and len(X) else [X]
    if isinstance(X, Iterator) or all(isinstance(path, str | os.PathLike) for path in paths):
        return Stream(X)
    return X if isinstance(X, Stream) else None


def _texts(items: Any) -> list[str]:
    several = isinstance(items, Iterable) and not isinstance(items, str)
    return [str(item) for item in (items if several else [items])]
