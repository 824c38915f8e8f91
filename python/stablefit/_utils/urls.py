"""Locations that are URLs, through fsspec. A message gets a location only from `shown`."""

import io
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote, unquote

from stablefit._utils.extras import require
from stablefit._utils.types import FilePath

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_HIDDEN = "***"
_SCHEME = r"[a-zA-Z][\w+.-]+:/"  # with one slash, as a URL has once it has been a Path
_NEXT_IN_CHAIN = re.compile(rf"::(?=(?:\w+::)*{_SCHEME})")
# A password is often pasted without escapes, so it may hold any character. Digits are a port.
_USER_INFO = re.compile(
    rf"(?s)^(?P<scheme>{_SCHEME}/?+)(?P<user>[^/?:\[]*:(?!\d+/)(?:[^/]*@[^?]*|[^/]*|[^?]*|.*)|[^/?]*)@"
)
_AZURE_CONTAINER = re.compile(r"(abfs|wasb)s?://[\w$-]+@[^@]*$")  # in the place of a user's name
_URL_IN_TEXT = re.compile(rf"{_SCHEME}/[^\s'\"<>]*[^\s'\"<>.,:;)]")
_SECRET_NAME = r"(?i:secret|token|passw|credential|signature|\bsig\b|(?:access|account|api).?key)"
_SETTING_IN_TEXT = re.compile(rf"({_SECRET_NAME}\w*(?:=['\"]?|['\"]: ?['\"]))[^\s'\"&,)]+")
_SHORTEST_TOKEN = 8
_DENIED = re.compile(
    r"^(40[13],|Forbidden)|\b40[13]:? (Forbidden|Unauthorized|Client Error)|\(40[13]\)"
    r"|\b(Access ?Denied|Permission denied|AuthorizationFailure)"
)
_ABSENT = re.compile(r"(?i)\b(404|410)\b|not ?found|no ?such|not exist")


def is_url(location: FilePath) -> bool:
    return isinstance(location, str) and bool(re.match(rf"(\w+::)*{_SCHEME}/", location))


def plain(location: FilePath) -> str:
    """The location as a string, with a file: URL turned into a local path."""
    text = os.fspath(location)
    prefix = re.match(r"(?i)file:(//(localhost(?=/))?|(?=/))", text)
    if prefix is None:
        return text
    literal = text[prefix.end() :]
    decoded = unquote(literal, errors="surrogateescape")
    # f"file://{path}" escapes nothing, and a partition's folder may have % in its name.
    return literal if os.path.exists(literal) and not os.path.exists(decoded) else decoded


def shown(location: FilePath) -> str:
    """The location without its credentials: the user info and the query of each URL in it."""
    links = _NEXT_IN_CHAIN.split(os.fspath(location))
    return "::".join(_split_secrets(link)[0] for link in links)


def _split_secrets(link: str) -> tuple[str, str, str]:
    """One URL of a chain as it is shown, its user info, and its query."""
    if not re.match(_SCHEME, link):
        return link, "", ""
    user = query = ""
    if (found := _USER_INFO.match(link)) and not _AZURE_CONTAINER.match(link):
        user, link = found["user"], f"{found['scheme']}{_HIDDEN}@{link[found.end() :]}"
    if found := re.search(r"(?s)(\?|#(?=\w+=))(.+)", link):
        query, link = found[2], f"{link[: found.end(1)]}{_HIDDEN}"
    return link, user, query


def file_name(location: FilePath) -> str:
    """The location up to the end of the file's name, whose extension says what it holds."""
    if not is_url(text := plain(location)):
        return text
    first = next(link for link in _NEXT_IN_CHAIN.split(shown(text)) if "://" in link)
    return re.sub(rf"[?#]{re.escape(_HIDDEN)}$|::/.*", "", first)


def joined(location: str, name: str) -> str:
    """The location of `name` in a folder. A query and the rest of a chain stay at the end."""
    parts = re.fullmatch(r"(.*?://.*?)(\?[^@]*|::[^\]]*)", location) if is_url(location) else None
    folder, rest = parts.groups() if parts else (location, "")
    return f"{folder.removesuffix('/')}/{name}{rest}"


def scrubbed(text: str, url: str = "") -> str:
    """Another library's text, without the credentials of `url` or of any URL that it quotes."""
    text = text.replace(url, shown(url))
    text = _URL_IN_TEXT.sub(lambda found: shown(found[0]), text)
    text = _SETTING_IN_TEXT.sub(rf"\1{_HIDDEN}", text)
    secrets = {
        spelling
        for secret in _secrets(url)
        for spelling in (secret, unquote(secret), quote(unquote(secret), safe=""))
    }
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        edge = "" if len(secret) >= _SHORTEST_TOKEN else r"\b"
        text = re.sub(f"{edge}{re.escape(secret)}{edge}", _HIDDEN, text)
    return text


def _secrets(url: str) -> Iterator[str]:
    """The passwords and tokens in a URL, and in the storage options that fsspec was set up with."""
    for link in _NEXT_IN_CHAIN.split(url):
        _, user, query = _split_secrets(link)
        name, _, password = user.partition(":")
        yield password
        yield from [name] if len(name) >= _SHORTEST_TOKEN else []
        for pair in query.split("&"):
            value = pair.split("=", 1)[-1]
            if len(value) >= _SHORTEST_TOKEN or re.search(_SECRET_NAME, pair):
                yield value
    if config := sys.modules.get("fsspec.config"):
        yield from _secret_options(config.conf)


def _secret_options(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_options(value)
        elif isinstance(value, str) and re.search(f"{_SECRET_NAME}|^key$|^Authorization$", name):
            yield value


@contextmanager
def hiding_secrets(url: str = "") -> Iterator[None]:
    """Scrub an error that quotes another library's, and cut off causes that may hold secrets."""
    try:
        yield
    except Exception as error:
        if is_url(url) or any(scrubbed(str(cause)) != str(cause) for cause in _causes(error)):
            error.args = tuple(scrubbed(a, url) if isinstance(a, str) else a for a in error.args)
            error.__cause__ = error.__context__ = None
        raise


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then what led to it."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        error = error.__cause__ or error.__context__


def locate(url: str) -> tuple["AbstractFileSystem", str]:
    """The file system that serves a URL, and the path within it."""
    require("fsspec", "urls", f"Opening {shown(url)}")
    import fsspec

    with explaining(url, "open"):
        try:
            store, path = fsspec.url_to_fs(url)
        except ImportError as error:
            raise ImportError(
                f"Opening {shown(url)} needs another package ({error}). For S3 and HTTP, install "
                "stablefit's 'urls' extra: in its source folder, pip install \".[urls]\"."
            ) from None
        except ValueError as error:
            raise ValueError(f"Cannot open {shown(url)}: {error}") from None
        store.invalidate_cache()  # or it answers from listings that earlier calls made
    return store, path


@contextmanager
def explaining(url: str, verb: str = "read") -> Iterator[None]:
    """Turn the errors of a store's client, which seldom name the URL, into OSErrors that do."""
    with hiding_secrets(url):
        try:
            yield
        except (ImportError, MemoryError, Warning):
            raise
        except Exception as error:
            raise _explained(error, url, verb) from None


def _explained(error: Exception, url: str, verb: str) -> Exception:
    start, text = f"Cannot {verb} {shown(url)}", str(error)
    is_clean = scrubbed(text, url) == text
    if is_clean and re.match("Cannot (read|write|open|list) ", text):
        return error
    if isinstance(error, ValueError):
        if "range requests" in text:
            return OSError(f"{start}: its server sends no ranges. Download it.")
        return error if is_clean else ValueError(f"{start}: {text}")
    if is_denial(error):
        return PermissionError(f"{start}: access was denied. Check the credentials and rights.")
    if isinstance(error, FileNotFoundError):
        # Over HTTP, fsspec reports any failure as a missing file, with the real one as its cause.
        cause = error.__cause__
        if cause is None or isinstance(cause, LookupError) or _ABSENT.search(str(cause)):
            missing = "its bucket or folder" if verb == "write" else "it"
            return FileNotFoundError(f"{start}: {missing} does not exist.{pattern_hint(url)}")
        return OSError(f"{start}: {str(cause) or type(cause).__name__}")
    return OSError(f"{start}: {text or type(error).__name__}")


def is_denial(error: BaseException) -> bool:
    """Whether a client's error, or one that led to it, is a refusal of access."""
    return any(
        isinstance(cause, PermissionError) or _DENIED.search(str(cause)) for cause in _causes(error)
    )


def pattern_hint(location: str) -> str:
    """What to add to the message that a location does not exist."""
    is_pattern = re.search(r"[*?\[]", file_name(location).replace(f"{_HIDDEN}@", ""))
    return " Patterns are not expanded, so give the folder." if is_pattern else ""


def open_binary(location: FilePath) -> BinaryIO:
    if not is_url(location := plain(location)):
        return open(location, "rb")
    store, path = locate(location)
    with explaining(location):
        return io.BytesIO(store.cat_file(path))
