"""Opening a text file of new rows with the layout that was given for the training files."""

from contextlib import suppress
from dataclasses import replace

from stablefit._data.schema import Reading
from stablefit._io.batches import BatchFile
from stablefit._io.file import File
from stablefit._io.options import Options
from stablefit._io.text.fragment import TextFragment
from stablefit._utils.messages import option, warn
from stablefit._utils.warning_classes import InputWarning


def text_fragment(file: File, options: Options, store: BatchFile) -> TextFragment:
    """The file under the fit's layout, if that shows the fit's columns. Given options win."""
    fitted = options._followed
    if fitted and fitted.layout:
        carried = {name: v for name, v in fitted.layout.items() if name not in options._layout}
        legacy = str(carried.pop("encoding", ""))  # a file in Unicode shows that it is
        with suppress(ValueError):  # a fault that is not the layout's is raised again below
            as_fitted = replace(options, **carried)  # type: ignore[arg-type]
            fragment = TextFragment(file, as_fitted, store, legacy)
            if _has_columns(fragment.schemas[0].names, fitted):
                _warn_of_skipped_rows(carried, fragment.named)
                return fragment
    return TextFragment(file, options, store)


def _has_columns(names: list[str], fitted: Reading) -> bool:
    """Under a wrong delimiter a file has one column, and under a wrong header other names."""
    known = fitted.roles or {}
    return any(name in known for name in names) and len(names) >= min(len(known), 2)


def _warn_of_skipped_rows(carried: dict[str, str | int], has_header: bool) -> None:
    """The lines that an option skipped in the training files may be data in these."""
    keeping_all = {"skip_footer": 0, "header_rows": 1} | ({} if has_header else {"skip_rows": 0})
    for name, setting in keeping_all.items():
        if carried.get(name, setting) != setting:
            warn(
                f"As in the fit, {option(name)} is {carried[name]}, which leaves rows out of each "
                f"text file. If those are data here, set it to {setting}.",
                InputWarning,
            )
