import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from stablefit._utils import urls


def check_target(path: str | os.PathLike[str]) -> Path:
    target = Path(urls.plain(path)).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists, and is not a regular file.")
    return target


def check_apart(
    outputs: list[str], inputs: Sequence[Path | str], tables: list[str] | None = None
) -> None:
    """No output may replace an input or another, nor one of `tables` join an input folder."""
    targets = [_url_target(p) if urls.is_url(urls.plain(p)) else check_target(p) for p in outputs]
    for path, target in zip(outputs, targets, strict=True):
        if targets.count(target) > 1:
            raise ValueError(f"{path} is named for two outputs.")
        for source in inputs:
            same, inside = _relation(target, urls.plain(source))
            if same:
                raise ValueError(f"{path} is also an input. Write to another file.")
            if inside and (tables is None or path in tables):
                raise ValueError(f"{path} is inside the input folder {source}. Write elsewhere.")


def _url_target(url: str) -> str:
    store, path = urls.locate(url)
    with urls.explaining(url, "write"):
        if store.isdir(path):
            raise ValueError(f"Cannot write {url}: it is a folder.")
    return store.unstrip_protocol(path)


def _relation(target: Path | str, source: str) -> tuple[bool, bool]:
    """Whether the target is the source, and whether it lies inside it."""
    if isinstance(target, Path) == urls.is_url(source):
        return False, False
    if isinstance(target, Path):
        inside = Path(source).is_dir() and target.is_relative_to(Path(source).resolve())
        return target.exists() and target.samefile(source), inside
    store, path = urls.locate(source)
    return target == store.unstrip_protocol(path), target.startswith(
        f"{store.unstrip_protocol(path)}/"
    )


def atomic_write(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    return _upload(url) if urls.is_url(url := urls.plain(path)) else _replace(path)


@contextmanager
def _upload(url: str) -> Iterator[BinaryIO]:
    """An object store shows an upload only when it has ended."""
    store, path = urls.locate(url)
    with tempfile.NamedTemporaryFile() as draft:
        yield cast(BinaryIO, draft.file)
        draft.flush()
        with urls.explaining(url, "write"):
            store.put_file(draft.name, path)


@contextmanager
def _replace(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Where the system allows it, the draft has no name, so even a kill leaves nothing."""
    target = check_target(path)
    draft = target.with_name(f".stablefit-{secrets.token_hex(8)}.tmp")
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
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
