"""Output files that appear complete or not at all, and never overwrite an input."""

import os
import posixpath
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from stablefit._utils import urls

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# These show an upload only once it has finished, and have no cheap way to rename.
_OBJECT_STORE = re.compile(r"(\w+::)*(s3a?|gc?s|az|abfss?|https?)://")


def check_target(path: str | os.PathLike[str]) -> Path:
    """The resolved path of a local output, after checking that it can be written."""
    target, start = Path(urls.plain(path)).resolve(), f"Cannot write {urls.shown(path)}"
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{start}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"{start}: access was denied, since its folder is read-only.")
    if target.exists() and not target.is_file():
        raise OSError(f"{start}: it exists, and is not a regular file.")
    return target


def check_apart(
    outputs: list[str], inputs: Sequence[Path | str], tables: list[str] | None = None
) -> None:
    """Refuse an output that would overwrite an input or another output.

    `tables` are the outputs that hold rows, by default all. They may not be inside an input
    folder either, because the next run would read them as input.
    """
    targets = [_url_target(p) if urls.is_url(urls.plain(p)) else check_target(p) for p in outputs]
    for path, target in zip(outputs, targets, strict=True):
        label = urls.shown(path)
        if targets.count(target) > 1:
            raise ValueError(f"{label} is named for two outputs.")
        for source in inputs:
            same, inside = _relation(target, urls.plain(source))
            if same:
                raise ValueError(f"{label} is also an input. Write to another file.")
            if inside and (tables is None or path in tables):
                raise ValueError(
                    f"{label} is inside the input folder {urls.shown(source)}. Write elsewhere."
                )


def _url_target(url: str) -> str:
    store, path = urls.locate(url)
    with urls.explaining(url, "write"):
        if not url.startswith(("http://", "https://")) and store.isdir(path):
            raise ValueError(f"Cannot write {urls.shown(url)}: it is a folder.")
    return store.unstrip_protocol(path)


def _relation(target: Path | str, source: str) -> tuple[bool, bool]:
    """Whether the target is the source, and whether it lies inside it."""
    if isinstance(target, Path) == urls.is_url(source):
        return False, False
    if isinstance(target, Path):
        inside = Path(source).is_dir() and target.is_relative_to(Path(source).resolve())
        return target.exists() and target.samefile(source), inside
    store, path = urls.locate(source)
    source_url = store.unstrip_protocol(path)
    return target == source_url, target.startswith(f"{source_url}/")


def atomic_write(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    return _upload(url) if urls.is_url(url := urls.plain(path)) else _replace(path)


@contextmanager
def _upload(url: str) -> Iterator[BinaryIO]:
    """Write a local file, then upload it."""
    store, path = urls.locate(url)
    with tempfile.NamedTemporaryFile() as local:
        yield cast(BinaryIO, local.file)
        local.flush()
        with urls.explaining(url, "write"):
            if _OBJECT_STORE.match(url):
                store.put_file(local.name, path)
            else:
                _put_through_draft(store, local.name, path)


def _put_through_draft(store: "AbstractFileSystem", local: str, path: str) -> None:
    """Upload under another name and then rename, since a store may empty a file as it opens it."""
    draft = posixpath.join(posixpath.dirname(path.partition("?")[0]), _draft_name())
    try:
        store.put_file(local, draft)
        with suppress(NotImplementedError, FileExistsError):
            store.mv(draft, path)
        if store.exists(draft):  # the store cannot rename, or not onto another file
            _put_or_restore(store, local, path)
    finally:
        with suppress(Exception):  # the draft is gone, or the error that matters is on its way
            store.rm_file(draft)


def _put_or_restore(store: "AbstractFileSystem", local: str, path: str) -> None:
    if not store.exists(path):
        return store.put_file(local, path)
    with tempfile.NamedTemporaryFile() as older:
        store.get_file(path, older.name)
        try:
            store.put_file(local, path)
        except BaseException:
            store.put_file(older.name, path)
            raise


def _draft_name() -> str:
    return f".stablefit-{secrets.token_hex(8)}.tmp"


@contextmanager
def _replace(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write a draft beside the target, then rename it.

    On Linux the draft has no name until it is complete, so even a killed process leaves no file.
    """
    target = check_target(path)
    draft = target.with_name(_draft_name())
    nameless = _open_nameless(target.parent)
    try:
        with nameless or draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # a directory descriptor makes Python call linkat, which follows /proc
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno and not str(error.strerror).startswith("Cannot") and not error.filename:
            raise OSError(
                error.errno, f"Cannot write {urls.shown(path)}: {error.strerror}"
            ) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
