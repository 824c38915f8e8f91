"""Progress bars."""

from tqdm.auto import tqdm

_LONG_SECONDS = 2.0


def progress_bar(verbose: bool | int | None, **options: object) -> tqdm:
    """A tqdm bar: always if `verbose`, never if it is False, and for long work if it is None."""
    if verbose is None:
        return tqdm(delay=_LONG_SECONDS, leave=False, disable=None, **options)
    return tqdm(disable=not verbose, **options)
