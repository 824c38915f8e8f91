"""Locations that are URLs, through fsspec."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from stablefit._utils.extras import require
from stablefit._utils.types import FilePath


def is_url(location: FilePath) -> bool:
    return isinstance(location, str) and bool(re.match(r"(\w+::)*[a-zA-Z][\w+.-]+://", location))


def plain(location: FilePath) -> str:
    """As text, and a path in place of a file:// URL."""
    return os.fspath(location).removeprefix("file://")


def locate(url: str) -> tuple[Any, str]:
    """Its file system, and its path in that."""
    require("fsspec", "urls", f"Opening {url}")
    import fsspec

    try:
        store, path = fsspec.url_to_fs(url)
    except ImportError as error:
        raise ImportError(
            f"Opening {url} needs another package ({error}). For S3 and HTTP, install stablefit's "
            "'urls' extra: in its source folder, pip install \".[urls]\"."
        ) from None
    except ValueError as error:
        raise ValueError(f"Cannot open {url}: {error}") from None
    store.invalidate_cache()  # or it answers from listings that earlier calls made
    return store, path


@contextmanager
def explaining(url: str, verb: str = "read") -> Iterator[None]:
    """Each store's client has errors of its own, which seldom name the URL."""
    try:
        yield
    except FileNotFoundError:
        missing = "it" if verb == "read" else "its bucket or folder"
        hint = " Patterns are not expanded, so give the folder." if "*" in url else ""
        raise FileNotFoundError(f"Cannot {verb} {url}: {missing} does not exist.{hint}") from None
    except (ImportError, MemoryError):
        raise
    except ValueError as error:
        if "range requests" not in str(error):
            raise
        raise OSError(f"Cannot read {url}: its server sends no ranges. Download it.") from None
    except Exception as error:
        raise OSError(f"Cannot {verb} {url}: {error or type(error).__name__}") from None


def open_binary(location: FilePath) -> BinaryIO:
    if not is_url(location := plain(location)):
        return open(location, "rb")
    store, path = locate(location)
    with explaining(location):
        return io.BytesIO(store.cat_file(path))
