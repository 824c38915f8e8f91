"""Files, folders, arrays or batches as one table of Arrow batches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from stablefit._utils.extras import require

require("pyarrow", "io", "Reading files and batches")

import numpy as np
import pyarrow as pa

from stablefit._data.columns import holds_labels, lazy_kind
from stablefit._data.comm import Comm
from stablefit._io import lake
from stablefit._io.batches import BatchFile, Place
from stablefit._io.file import File
from stablefit._io.folders import files
from stablefit._io.json_lines import JsonPart
from stablefit._io.options import MAX_INPUT_COLUMNS, RANK, Options, as_paths
from stablefit._io.parts import (
    ArrayPart,
    BatchesPart,
    ParquetPart,
    Part,
    Partition,
    matlab_table,
    npy_array,
    share,
)
from stablefit._io.text.part import TextPart
from stablefit._utils import urls
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Arrow, TableLike
from stablefit._utils.validation import check_width


class Source:
    """This rank's share of the rows, under the columns and types that all ranks agree on."""

    def __init__(self, data: TableLike, options: Options, comm: Comm) -> None:
        self._options, self.comm, self._store = options, comm, BatchFile()
        self.paths: list[Path | str] = []
        paths = as_paths(data)
        if len(set(map(str, comm.gather(paths)))) > 1:
            raise ValueError(
                f"Every rank must be given the same paths. For its own files, put {RANK} in them."
            )
        with comm.together():
            self.parts = self._open(data) if paths is None else self._open_paths(paths)
        own = [(part.named, getattr(part, "delimiter", None)) for part in self.parts]
        kinds = [entry for rank in comm.gather(own) for entry in rank]
        self.named, self.delimiters = any(k[0] for k in kinds), {k[1] for k in kinds}
        schemas = [(p.label, s, getattr(p, "ragged", False)) for p in self.parts for s in p.schemas]
        self.schema, disputed = _unify(_padded([e for rank in comm.gather(schemas) for e in rank]))
        self.names: list[str] = self.schema.names
        # The columns whose types are still to be found.
        # The columns whose types are still to be found.
        self.untyped = disputed | self._named_by_parts("dates")
        if self.delimiters - {None}:
            self.untyped = set(self.names) - self._named_by_parts("constants")
        self.indices: list[str] = []
        self.categories: list[str] = []
        self._read_pandas_notes()

    def batches(self, columns: Sequence[str], activity: str) -> Iterator[tuple[Arrow, Place]]:
        wanted = pa.schema([self.schema.field(name) for name in columns])
        verbose = self._options.verbose if self.comm.rank == 0 else False
        with progress_bar(verbose, desc=activity, unit=" rows", unit_scale=True) as bar:
            for part in self.parts if columns else ():
                row = part.first_row
                with _naming(part.label):
                    for batch in filter(len, part.batches(list(columns))):
                        same = batch.schema.types == wanted.types
                        place = Place(part.label, row, hasattr(part, "delimiter"))
                        yield batch if same else batch.cast(wanted), place
                        row += len(batch)
                        bar.update(len(batch))

    def _named_by_parts(self, attribute: str) -> set[str]:
        own = {name for part in self.parts for name in getattr(part, attribute, ())}
        return own.union(*self.comm.gather(own))

    def _read_pandas_notes(self) -> None:
        """They are not needed, so broken ones are left out of what is written too."""
        metadata, self.schema = self.schema.metadata or {}, self.schema.remove_metadata()
        usable = {key: value for key, value in metadata.items() if key != b"pandas"}
        with suppress(ValueError, LookupError, TypeError):
            notes = self.schema.with_metadata(metadata).pandas_metadata
            kinds = {column["field_name"]: column["pandas_type"] for column in notes["columns"]}
            self.indices = [name for name in notes["index_columns"] if name in self.names]
            self.categories = [name for name in kinds if kinds[name] == "categorical"]
            usable = metadata
        self.schema = self.schema.with_metadata(usable)

    def _open(self, data: TableLike) -> list[Part]:
        if isinstance(data, np.ndarray):
            return [ArrayPart(data, "X")]
        if (kind := lazy_kind(data)) == "delta":
            return [lake.delta_part(data, self._store)]  # type: ignore[list-item]
        if kind == "dataset":
            return [lake.DatasetPart(data, "the dataset", "dataset")]
        if kind == "stream":
            data = lake.batches_of(data)
        elif hasattr(data, "shape"):
            data = [data]
        if not isinstance(data, Iterable):
            raise ValueError(
                f"source must be paths, an array or batches; got {type(data).__name__}."
            )
        return [BatchesPart(data, "the batches", self._store)]

    def _open_paths(self, paths: list[str]) -> list[Part]:
        """Ranks take consecutive runs of the files. With fewer files than ranks they split them."""
        rank, size = self.comm.rank, self.comm.size
        if any(RANK in path for path in paths):
            if not all(RANK in path for path in paths):
                raise ValueError(f"{RANK} must be in every input or in none.")
            paths, rank, size = [path.replace(RANK, str(rank)) for path in paths], 0, 1
        found = [file for path in paths for file in files(path)]
        labels = [*paths, *(file.label for file in found)]
        self.paths = [label if urls.is_url(label) else Path(label) for label in labels]
        count = -(-size // len(found))
        pieces = [divmod(i, count) for i in share(range(len(found) * count), rank, size)]
        parts: list[Part] = []
        for file, index in ((found[i], index) for i, index in pieces):
            with _naming(file.label):
                part = self._open_file(file, index, count)
            if part is not None and part.schemas:
                parts.append(Partition(part, file.constants) if file.constants else part)
        return parts

    def _open_file(self, file: File, index: int, count: int) -> Part | None:
        if file.is_delta:
            return lake.delta_part(file.label, self._store, index, count)
        if (kind := file.kind()) == "parquet":
            return ParquetPart(file, index, count)
        if kind == "npy":
            return ArrayPart(npy_array(file), file.label, index, count)
        if index > 0:
            return None
        if kind == "mat":
            return BatchesPart([matlab_table(file)], file.label, self._store, "MATLAB")
        if kind in ("arrow", "orc"):
            return lake.ArrowFilePart(file, kind)
        if kind in ("json", "jsonl"):
            return JsonPart(file, self._store)
        if file.start().startswith(b"PK\3\4"):
            raise ValueError(f"{file.label} is a workbook or a zip file. Save its table as CSV.")
        return TextPart(file, self._options, self._store)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        with urls.explaining(label) if urls.is_url(label) else nullcontext():
            yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        if str(error).startswith("Cannot read"):
            raise
        raise ValueError(f"Cannot read {label}: {error}") from None


def _padded(schemas: list[tuple[str, Arrow, bool]]) -> list[tuple[str, Arrow]]:
    """A ragged part has gaps in the columns that it lacks."""
    gaps = dict.fromkeys((name for _, own, _ in schemas for name in own.names), pa.null())
    return [
        (label, pa.schema(gaps | dict(zip(own.names, own.types, strict=True))) if ragged else own)
        for label, own, ragged in schemas
    ]


def _without_views(field: Arrow) -> Arrow:
    """Polars writes string views, which many of Arrow's functions and writers do not take."""
    if pa.types.is_dictionary(kind := field.type) and kind.value_type == pa.string_view():
        return field.with_type(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return field.with_type(pa.large_string()) if kind == pa.string_view() else field


def _unify(schemas: list[tuple[str, Arrow]]) -> tuple[Arrow, set[str]]:
    """The first one's columns in types that hold every part's values, and those that only text
    can hold."""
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
