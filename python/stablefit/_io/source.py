"""Files, folders, arrays or batches as one table of Arrow batches, shared among the ranks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, Self, TypeVar

from stablefit._utils.extras import require

require("pyarrow", "io", "Reading files and batches")

import numpy as np
import pyarrow as pa

from stablefit._data.columns import holds_labels, lazy_kind
from stablefit._data.comm import Comm
from stablefit._io import fingerprint, lake
from stablefit._io.batches import BatchFile, Place
from stablefit._io.delta import delta_fragment
from stablefit._io.file import File, naming
from stablefit._io.folders import list_files
from stablefit._io.fragments import (
    ArrayFragment,
    BatchesFragment,
    Fragment,
    ParquetFragment,
    Partition,
    matlab_table,
    npy_array,
    share,
)
from stablefit._io.json_lines import JsonFragment
from stablefit._io.layout import text_fragment
from stablefit._io.options import MAX_INPUT_COLUMNS, RANK, Options, as_paths
from stablefit._io.skipping import Skipped, warn_of_skipped
from stablefit._io.text import non_data
from stablefit._utils import urls
from stablefit._utils.messages import warn
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Arrow, TableLike
from stablefit._utils.validation import check_width
from stablefit._utils.warning_classes import InputWarning


class Mergeable(Protocol):
    """Statistics of some rows, which can take in those of the rows after them."""

    def merge(self, later: Self) -> None: ...


_Item = TypeVar("_Item")
_Statistics = TypeVar("_Statistics", bound=Mergeable)


class Source:
    """This rank's share of the rows, under the columns and types that all ranks agree on.

    It also does what needs the other ranks. Every rank must make those calls, in the same order.
    """

    def __init__(self, data: TableLike, options: Options, comm: Comm) -> None:
        self._options, self.comm, self._store = options, comm, BatchFile()
        self.paths: list[Path | str] = []
        self.skipped: list[Skipped] = []  # the files under the inputs that are not read
        self._doubts: list[str] = []  # about files that are read
        self._locations: dict[Fragment, str] = {}  # of those that come from files
        self._take_fingerprint: Callable[[], fingerprint.Fingerprint]
        self._fingerprint: fingerprint.Fingerprint  # taken before any row is read
        paths = as_paths(data)
        if len(set(map(str, comm.gather(paths)))) > 1:
            raise ValueError(
                f"Every rank must be given the same paths. For its own files, put {RANK} in them."
            )
        with comm.together():
            self.fragments = self._open(data) if paths is None else self._open_paths(paths)
        self._tell_of_files()
        own = self.fragments
        self.named = any(self._from_all_ranks(fragment.named for fragment in own))
        # None stands for the fragments that are not delimited text.
        self.delimiters = set(self._from_all_ranks(fragment.delimiter for fragment in own))
        schemas = self._from_all_ranks(
            (fragment.label, schema, fragment.ragged)
            for fragment in own
            for schema in fragment.schemas
        )
        self.schema, disputed = _unify(_padded(schemas))
        self.names: list[str] = self.schema.names
        self.text_columns: set[str] = set()  # those whose cells come from delimited text
        if self.delimiters - {None}:
            constants = self._from_all_ranks(name for each in own for name in each.constants)
            self.text_columns = set(self.names).difference(constants)
        untyped = self._from_all_ranks(name for each in own for name in each.untyped)
        # The columns of strings whose types are still to be found from their values.
        self.untyped: set[str] = self.text_columns.union(disputed, untyped)
        self.indices: list[str] = []  # the columns that pandas wrote for a frame's index
        self.categories: list[str] = []  # the columns that pandas marked as categorical
        self._read_pandas_metadata()

    @property
    def is_first_rank(self) -> bool:
        return self.comm.rank == 0

    @property
    def n_rows(self) -> int | None:
        """This rank's rows, if every fragment knows its number without reading them."""
        counts = [fragment.n_rows for fragment in self.fragments]
        return None if None in counts else sum(filter(None, counts))

    @property
    def matrix(self) -> Array | None:
        """This rank's rows, if they are one array of floats that can be used in place."""
        if len(self.fragments) == 1 and isinstance(only := self.fragments[0], ArrayFragment):
            usable = only.array.dtype in ("f4", "f8") and only.array.flags.aligned
            return np.asarray(only.array) if usable else None
        return None

    def batches(self, columns: Sequence[str], activity: str) -> Iterator[tuple[Arrow, Place]]:
        """One pass over this rank's rows. `activity` labels the progress bar."""
        wanted = pa.schema([self.schema.field(name) for name in columns])
        verbose = self._options.verbose if self.is_first_rank else False
        with progress_bar(verbose, desc=activity, unit=" rows", unit_scale=True) as bar:
            for fragment in self.fragments if columns else ():
                row = fragment.first_row
                with naming(self._location(fragment)):
                    for batch in filter(len, fragment.batches(list(columns))):
                        same = batch.schema.types == wanted.types
                        place = Place(fragment.label, row, fragment.delimiter is not None)
                        yield batch if same else batch.cast(wanted), place
                        row += len(batch)
                        bar.update(len(batch))

    def check_unchanged(self, by_position: bool) -> None:
        """Refuse an input that no longer has the rows that it had when it was opened.

        A Delta table is read at one version. A later one matters only to an output that finds its
        rows `by_position`.
        """
        try:
            now = self._take_fingerprint()
        except FileNotFoundError as error:
            raise fingerprint.changed(str(error).rstrip(".")) from None
        fingerprint.check_same(self._fingerprint, now, by_position)

    def check_no_totals(self, rows: Array) -> None:
        """In text files, refuse a last row of sums, unless the options say where the table ends."""
        if self._options.skip_footer is None and None not in self.delimiters:
            non_data.check_no_totals(rows, self.fragments)

    def failing_together(self) -> AbstractContextManager[None]:
        """A context for work on this rank's rows alone. An error in it is raised on every rank."""
        return self.comm.together()

    def merged(self, own: dict[str, _Statistics]) -> dict[str, _Statistics]:
        """Each column's statistics over all rows, from those over this rank's."""
        merged, *later_ranks = self.comm.gather(own)
        for later in later_ranks:
            for name in merged:
                merged[name].merge(later[name])
        return dict(merged)

    def total(self, own: Array) -> Array:
        """The sum of every rank's float64 array."""
        return self.comm.sum(own)

    def concatenated(self, own: Array) -> Array:
        """Every rank's vector, in the order of the rows."""
        return np.concatenate(self.comm.gather(own))

    def rows_before(self, n_own: int) -> int:
        """How many rows the earlier ranks have, given how many this one has."""
        return sum(self.comm.gather(n_own)[: self.comm.rank])

    def formats(self) -> Counter[str]:
        """How many of all ranks' files were read in each way. A split file counts once."""
        own = ((self._location(fragment), fragment.description) for fragment in self.fragments)
        return Counter(dict(self._from_all_ranks(own)).values())

    def own_path(self, path: str) -> str:
        """The path with this rank's number in place of {rank}."""
        return path.replace(RANK, str(self.comm.rank))

    def to_first_rank(self, batches: Iterable[Arrow]) -> Iterator[Arrow]:
        """On the first rank, every rank's batches in turn. The others send theirs and get none."""
        return self.comm.funnel(batches)

    def _from_all_ranks(self, own: Iterable[_Item]) -> list[_Item]:
        return [item for items in self.comm.gather(list(own)) for item in items]

    def _location(self, fragment: Fragment) -> str:
        return self._locations.get(fragment, fragment.label)

    def _tell_of_files(self) -> None:
        self.skipped = list(dict.fromkeys(self._from_all_ranks(self.skipped)))
        doubts = dict.fromkeys(self._from_all_ranks(self._doubts))
        if self.is_first_rank:
            warn_of_skipped(self.skipped)
            for doubt in doubts:
                warn(doubt, InputWarning)

    def _read_pandas_metadata(self) -> None:
        """The metadata is optional. If it is broken it is ignored, and is not written out again."""
        metadata, self.schema = self.schema.metadata or {}, self.schema.remove_metadata()
        usable = {key: value for key, value in metadata.items() if key != b"pandas"}
        with suppress(ValueError, LookupError, TypeError):
            notes = self.schema.with_metadata(metadata).pandas_metadata
            kinds = {column["field_name"]: column["pandas_type"] for column in notes["columns"]}
            self.indices = [name for name in notes["index_columns"] if name in self.names]
            self.categories = [name for name in kinds if kinds[name] == "categorical"]
            usable = metadata
        self.schema = self.schema.with_metadata(usable)

    def _open(self, data: TableLike) -> list[Fragment]:
        self._take_fingerprint = partial(fingerprint.of_table, data)
        self._fingerprint = self._take_fingerprint()
        if isinstance(data, np.ndarray):
            return [ArrayFragment(data, "X")]
        if (kind := lazy_kind(data)) == "delta":
            fragment = delta_fragment(data, self._store)
            return [fragment] if fragment else []
        if kind == "dataset":
            return [lake.DatasetFragment(data, "the dataset", "dataset")]
        if kind == "stream":
            data = lake.batches_of(data)
        elif hasattr(data, "shape"):
            data = [data]
        if not isinstance(data, Iterable):
            raise ValueError(
                f"source must be paths, an array or batches; got {type(data).__name__}."
            )
        return [BatchesFragment(data, "the batches", self._store)]

    def _open_paths(self, paths: list[str]) -> list[Fragment]:
        """Ranks take consecutive runs of the files. With fewer files than ranks they split them."""
        rank, size = self.comm.rank, self.comm.size
        if any(RANK in path for path in paths):
            if not all(RANK in path for path in paths):
                raise ValueError(f"{RANK} must be in every input or in none.")
            paths, rank, size = [self.own_path(path) for path in paths], 0, 1
        listing = list_files(paths)
        found, self.skipped, self._doubts = listing.files, listing.skipped, listing.doubts
        locations = [*paths, *(file.location for file in [*listing.linked_folders, *found])]
        self.paths = [each if urls.is_url(each) else Path(each) for each in locations]
        count = -(-size // len(found))
        pieces = [divmod(i, count) for i in share(range(len(found) * count), rank, size)]
        own = {found[i].location for i, _ in pieces}
        self._take_fingerprint = lambda: fingerprint.of_files(list_files(paths).files, own)
        self._fingerprint = fingerprint.of_files(found, own)
        for file, index in ((found[i], index) for i, index in pieces):
            with naming(file.location):
                fragment = self._open_file(file, index, count)
            if fragment is not None and fragment.schemas:
                if file.constants:
                    fragment = Partition(fragment, file.constants, file.untyped)
                self._locations[fragment] = file.location
        return list(self._locations)

    def _open_file(self, file: File, index: int, count: int) -> Fragment | None:
        if file.is_delta:
            return delta_fragment(file.location, self._store, index, count)
        if (kind := file.kind()) == "parquet":
            return ParquetFragment(file, index, count)
        if kind == "npy":
            return ArrayFragment(npy_array(file), file.label, index, count)
        if index > 0:
            return None
        if kind == "mat":
            return BatchesFragment([matlab_table(file)], file.label, self._store, "MATLAB")
        if kind in ("arrow", "orc"):
            return lake.ArrowFileFragment(file, kind)
        if kind in ("json", "jsonl"):
            return JsonFragment(file, self._store)
        if file.start().startswith(b"PK\3\4"):
            raise ValueError(f"{file.label} is a workbook or a zip file. Save its table as CSV.")
        return text_fragment(file, self._options, self._store)


def _padded(schemas: list[tuple[str, Arrow, bool]]) -> list[tuple[str, Arrow]]:
    """Give each ragged fragment the columns that it lacks, with the type of missing values."""
    absent = dict.fromkeys((name for _, own, _ in schemas for name in own.names), pa.null())
    return [
        (label, pa.schema(absent | dict(zip(own.names, own.types, strict=True))) if ragged else own)
        for label, own, ragged in schemas
    ]


def _without_views(field: Arrow) -> Arrow:
    """Polars writes string views, which many of Arrow's functions and writers do not take."""
    if pa.types.is_dictionary(kind := field.type) and kind.value_type == pa.string_view():
        return field.with_type(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return field.with_type(pa.large_string()) if kind == pa.string_view() else field


def _unify(schemas: list[tuple[str, Arrow]]) -> tuple[Arrow, set[str]]:
    """One schema for all fragments, in the first one's order of columns.

    It also returns the columns whose types conflict, and which are therefore read as text.
    """
    if not schemas or not schemas[0][1].names:
        raise ValueError("The input has no rows, or no columns.")
    first_label, first = schemas[0]
    check_width(len(first), MAX_INPUT_COLUMNS)
    for label, schema in schemas:
        name, count = Counter(schema.names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{label} has {count} columns named {name!r}. Rename them.")
        if odd := sorted(set(schema.names) ^ set(first.names)):
            raise ValueError(
                f"{first_label} and {label} have different columns: {odd[0]!r} is in one only."
            )
    fields, disputed = [], set()
    for name in first.names:
        kinds = list(dict.fromkeys(schema.field(name).type for _, schema in schemas))
        try:
            alone = [pa.schema([(name, kind)]) for kind in kinds]
            fields.append(pa.unify_schemas(alone, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.string()))
            if not all(holds_labels(kind) or kind == pa.null() for kind in kinds):
                disputed.add(name)
    return pa.schema(map(_without_views, fields), first.metadata), disputed
