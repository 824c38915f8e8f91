"""The passes over a source that gather the evidence for a `ColumnPlan`. They decide nothing."""

from collections.abc import Iterable, Mapping

from stablefit._data.columns import decoded
from stablefit._data.schema import Reading
from stablefit._io.options import Options
from stablefit._io.plan import ColumnUse, MissingValues
from stablefit._io.source import Source
from stablefit._io.tally import Fractions, Tally, kind_of
from stablefit._io.text import values
from stablefit._io.text.guess import Guesser, Profile, distinct
from stablefit._utils.types import Arrow

_MISSING_OR_LABELS = frozenset(["NA", "None", "nil", "Nil", "NIL"])


class Survey:
    """Statistics of a source's columns over all ranks.

    For new rows, `fitted` is the fit's. `missing` is the weigher's own policy.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        fitted: Reading | None = None,
        missing: str = "error",
    ) -> None:
        self.source, self.options = source, options
        self.missing = MissingValues.of(options, fitted, missing)
        self.fitted_decimals = fitted.decimals if fitted else {}
        self.profiled: dict[str, Profile] = {}

    def profiles(self, names: Iterable[str]) -> dict[str, Profile]:
        """What the text of these columns looks like. Each column is profiled only once."""
        names = list(names)
        new = {name: Profile() for name in names if name not in self.profiled}
        with self.source.failing_together():
            for batch, place in self.source.batches(list(new), "Reading"):
                for name, profile in new.items():
                    profile.add(values.labels(batch[name], self.missing.spellings), place)
        self.profiled |= self.source.merged(new)
        return {name: self.profiled[name] for name in names}

    def guesser(self) -> Guesser:
        """It draws on every column profiled so far, since one can settle another's decimal mark."""
        semicolons = ";" in self.source.delimiters
        return Guesser(self.profiled.values(), self.options.decimal, semicolons)

    def decimal_mark(self) -> str:
        """For a number that could have either: that of the options, the columns or the fit."""
        fitted = "," if set(self.fitted_decimals.values()) == {","} else "."
        return self.guesser().usual_mark or fitted

    def holding_fractions(self, names: Iterable[str]) -> set[str]:
        """Those of these columns that are mostly numbers, and not all whole ones."""
        kinds = {name: kind_of(self.source.schema.field(name).type) for name in names}
        own = {name: Fractions() for name in kinds if kinds[name] in ("number", "category")}
        with self.source.failing_together():
            for batch, _ in self.source.batches(list(own), "Reading"):
                for name, fractions in own.items():
                    fractions.add(batch[name], self.missing.spellings)
        mark = self.options.decimal or ("," if ";" in self.source.delimiters else ".")
        return {name for name, each in self.source.merged(own).items() if each.found(mark)}

    def tallies(
        self, columns: Mapping[str, ColumnUse], empty: dict[str, Tally]
    ) -> dict[str, Tally]:
        """Fill the `empty` tallies. Levels that a fit has fixed are not counted again."""
        counted = [
            name
            for name, tally in empty.items()
            if tally.needs_rows and not columns[name].fitted_levels
        ]
        with self.source.failing_together():
            for batch, place in self.source.batches(counted, "Reading"):
                for name in counted:
                    if (tally := empty[name]).needs_rows:
                        tally.add(columns[name].typed(batch[name], place.is_text, self.missing))
                        if place.is_text and columns[name].is_category:
                            tally.dropped_words |= self._dropped_words(batch[name])
        return self.source.merged(empty)

    def _dropped_words(self, text: Arrow) -> set[str]:
        """The cells whose rows are dropped though they may be labels, unless the user said so."""
        if self.missing.policy != "drop":
            return set()
        words = (_MISSING_OR_LABELS & self.missing.spellings).difference(self.missing.na_values)
        return {cell.strip() for cell in distinct(decoded(text), len(text))} & words
