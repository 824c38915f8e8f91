"""One reading of a source as typed batches: to learn from, or under a fitted schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from stablefit._data import encoder
from stablefit._data.columns import Batch, Labels, from_arrow, holds_labels
from stablefit._data.disk import Lazy, RowArray, walk
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Reading, Schema
from stablefit._data.table import Table, match_columns, only_column
from stablefit._io.batches import Place
from stablefit._io.choose import IDENTIFIER, Tally, kind_of
from stablefit._io.options import Options
from stablefit._io.parts import ArrayPart
from stablefit._io.source import Source
from stablefit._io.text import values
from stablefit._io.text.furniture import check_no_totals
from stablefit._io.text.guess import Guess, Guesser, Profile
from stablefit._utils.messages import find_columns, option, warn
from stablefit._utils.types import Array, Arrow, Estimator
from stablefit._utils.validation import check_width

_Sum = TypeVar("_Sum", Profile, Tally)


class Reader:
    on_disk = True

    def __init__(self, source: Source, options: Options, known: Reading | None = None) -> None:
        if known:
            options = replace(
                options,
                na_values=[*known.na_values, *options.na_values],
                keep_values=[*known.keep_values, *options.keep_values],
            )
        self.source, self._options, self._decimals = (
            source,
            options,
            known.decimals if known else {},
        )
        self.names, self.named, self.parsed = source.names, source.named, bool(source.untyped)
        self.missing_words = values.MISSING.difference(options.keep_values).union(options.na_values)
        self.roles = dict.fromkeys(source.names, "left out: not chosen")
        self._text = set(source.untyped)  # the columns to parse
        self._kinds: dict[str, Guess] = {}
        self._profiles: dict[str, Profile] = {}
        self._known_levels: dict[str, list[str]] = {}
        counts = [getattr(part, "n_rows", None) for part in source.parts]
        self.most_rows = None if None in counts else sum(filter(None, counts))
        self.matrix = None
        if len(source.parts) == 1 and isinstance(part := source.parts[0], ArrayPart):
            usable = part.array.dtype in ("f4", "f8") and part.array.flags.aligned
            self.matrix = np.asarray(part.array) if usable else None

    def learn(self, target: str | None, weight: str | None, label: str | None) -> Table:
        options, comm = self._options, self.source.comm
        chosen, excluded, labelled = (
            find_columns(getattr(options, name) or (), self.names, option(name))
            for name in ("columns", "exclude", "categorical")
        )
        extras = self._extras(target, weight, "category" if target in labelled else "use")
        asked = dict.fromkeys(self.names, "auto") if options.columns is None else {}
        asked |= dict.fromkeys(chosen, "use")
        marked = [n for n in self.source.categories if n in asked and n not in self.source.indices]
        asked |= dict.fromkeys([*marked, *labelled], "category")
        self.roles |= dict.fromkeys(excluded, "left out: excluded")
        asked = {name: how for name, how in asked.items() if name not in {*excluded, *extras}}
        asked |= {} if label is None else {label: "category"}
        check_width(len(asked), MAX_COLUMNS)
        features = [name for name in self._choose(asked | extras) if name not in extras]
        if not features and asked and all(self.roles[n] == "left out: empty" for n in asked):
            raise ValueError("The input has no rows, or only missing values.")
        if not features:
            reasons = "; ".join(
                f"{name!r} is {role}" for name, role in list(self.roles.items())[:5]
            )
            raise ValueError(f"There is no column to work on: {reasons}.")
        encoded = self._encode(features, target, weight)
        weights, largest = self._relative(encoded, weight)
        if largest == 0:
            raise ValueError(f"Column {weight!r} is zero in every row.")
        schema = encoder.learn_schema(encoded, features, weights, options.missing, comm)
        marks = {n: mark for n in features if (mark := self._kinds[n].decimal or options.decimal)}
        reading = Reading(marks, [*options.na_values], [*options.keep_values], weight, self.parsed)
        schema = replace(schema, reading=reading)
        rows = Rows(encoder.matrix(encoded, features, schema, on_disk=True), weights, comm)
        return Table(rows, schema, encoded.target(target), encoded.kept)

    def read(
        self,
        weigher: Estimator,
        schema: Schema,
        target: str | None,
        labels: bool,
        weight: str | None = None,
    ) -> Table:
        """New rows, in the columns and levels of the training rows."""
        extras = self._extras(target, weight, "category" if labels else "number")
        features = match_columns(weigher, schema.columns, self, [*extras, *self._options.exclude])
        categories = dict(zip(features, schema.categories, strict=True))
        self._known_levels = {name: found.levels for name, found in categories.items() if found}
        asked = {name: "category" if categories[name] else "number" for name in features}
        self._choose(asked | extras)
        encoded = self._encode(features, target, weight)
        weights = self._relative(encoded, weight)[0]
        with self.source.comm.together():
            rows = Rows(encoder.matrix(encoded, features, schema, on_disk=True, new=self), weights)
        return Table(rows, schema, encoded.target(target), encoded.kept)

    def existing_weights(self, name: str) -> Array:
        """A column of weights, with 0 for a gap that is dropped."""
        self._choose(self._extras(None, name, ""))
        return only_column(self._encode([name], None, name))

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN for a gap unless those are errors."""
        find_columns([name], self.names, option("outcome"))
        self._choose({name: "number"})
        encoded = self._encode([name], None, None)
        if encoded.kept is None:
            return encoded.values[:, 0]
        column = np.full(len(encoded.kept), np.nan)
        column[encoded.kept] = encoded.values[:, 0]
        return column

    def plain_types(self, names: Sequence[str]) -> dict[str, Arrow]:
        """For columns of text, the numeric types that hold them without loss."""
        guesser, types = self._guesser(names), {}
        for name in self.source.untyped.intersection(names):
            kind = guesser.plain_type(self._profiles[name])
            label = self._kinds.get(name) == Guess("category") or IDENTIFIER.search(name)
            if kind == pa.int64() or (kind and not label):
                types[name] = kind
        return types

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch, place in self.source.batches(columns, "Converting"):
            yield Batch(
                len(batch), partial(self._column, batch, place), partial(_fault, batch, place)
            )

    def _column(self, batch: Arrow, place: Place, name: str, as_labels: bool) -> Array | Labels:
        return from_arrow(self._typed(batch, place, name), name, as_labels)

    def _typed(self, batch: Arrow, place: Place, name: str) -> Arrow:
        guess = self._kinds[name]
        if name not in self._text or (guess.kind == "category" and not place.is_text):
            return batch[name]
        missing = self.missing_words.difference(self._known_levels.get(name, ()))
        return guess.parse(batch[name], missing)

    def _extras(self, target: str | None, weight: str | None, how: str) -> dict[str, str]:
        extras = {}
        for name, argument, kind in [(target, "y", how), (weight, "sample_weight", "number")]:
            if name is not None:
                if not isinstance(name, str):
                    raise ValueError(f"With files or batches, {argument} must be a column's name.")
                find_columns([name], self.names, option(argument))
                extras[name] = kind
        return extras

    def _choose(self, asked: Mapping[str, str]) -> list[str]:
        """The usable columns. Each is asked for as a "number" or a "category", for "use" as
        whatever it holds, or not at all: "auto"."""
        asked, source = dict(asked), self.source
        for name in list(asked):
            if asked[name] == "auto" and (name in source.indices or IDENTIFIER.search(name)):
                index, named = "a data frame's index", "an identifier or a code, by its name"
                self.roles[name] = f"left out: {index if name in source.indices else named}"
                del asked[name]
            elif asked[name] == "number" and holds_labels(source.schema.field(name).type):
                self._text.add(name)
        guesser = self._guesser([name for name in asked if asked[name] != "category"])
        for name, how in asked.items():
            kind = source.schema.field(name).type
            if how == "category" and not pa.types.is_nested(kind):
                self._kinds[name] = Guess("category")
            elif name in self._text:
                profile, trained = self._profiles[name], self._decimals.get(name)
                self._kinds[name] = guesser.guess(name, profile, how, trained)
            else:
                self._kinds[name] = Guess(kind_of(kind))
        tallies = {name: Tally(self._kinds[name].kind, asked[name] == "auto") for name in asked}
        counted = [n for n in asked if tallies[n].needs_rows and n not in self._known_levels]
        with source.comm.together():
            for batch, place in source.batches(counted, "Reading"):
                for name in (name for name in counted if tallies[name].needs_rows):
                    tallies[name].add(self._typed(batch, place, name))
        tallies = self._added(tallies)
        if numbers := {name for name in asked if tallies[name].numbers_as_text} - self._text:
            self._text |= numbers
            return self._choose(asked)
        return [name for name, tally in tallies.items() if self._judge(name, tally)]

    def _judge(self, name: str, tally: Tally) -> bool:
        """Note the column's role, and say whether it is used."""
        guess, objection = self._kinds[name], tally.objection(name)
        if objection and not tally.auto:
            raise ValueError(
                f"Column {name!r} cannot be used as it is: {objection}. Convert it to numbers, "
                f"leave it out, or name it in {option('categorical')}."
            )
        self.roles[name] = "number, decimal comma" if guess.decimal == "," else "number"
        if objection:
            self.roles[name] = f"left out: {objection}"
        elif guess.kind == "category":
            levels = self._known_levels.get(name) or tally.levels - set(self._options.na_values)
            self.roles[name] = f"category, {len(levels):,} levels"
        if self.source.comm.rank == 0 and guess.doubt:
            warn(
                f"Column {name!r} has values such as {guess.doubt!r}, which may be labels. It is "
                f"now '{self.roles[name]}'. If they are, name it in {option('categorical')}."
            )
        if self.source.comm.rank == 0 and not objection:
            tally.warn_of_spellings(name)
        return not objection

    def _guesser(self, names: Sequence[str]) -> Guesser:
        source = self.source
        new = {n: Profile() for n in names if n in self._text and n not in self._profiles}
        with source.comm.together():
            for batch, place in source.batches(list(new), "Reading"):
                for name, profile in new.items():
                    profile.add(values.labels(batch[name], self.missing_words), place)
        self._profiles |= self._added(new)
        return Guesser(self._profiles.values(), self._options.decimal, ";" in source.delimiters)

    def _added(self, own: dict[str, _Sum]) -> dict[str, _Sum]:
        """Over all ranks."""
        merged, *later = self.source.comm.gather(own)
        for shard in later:
            for name in merged:
                merged[name].merge(shard[name])
        return dict(merged)

    def _encode(
        self, features: list[str], target: str | None, weight: str | None
    ) -> encoder.Encoded:
        options, uses = self._options, {target: option("y"), weight: "existing weights"}
        for name in filter(None, uses):
            self.roles[name] = f"{uses[name]} ({self.roles[name]})"
        extras = [name for name in uses if name and name not in features]
        labelled = {name: self._kinds[name].kind == "category" for name in [*features, *extras]}
        with self.source.comm.together():
            encoded = encoder.encode(
                self,
                features,
                labelled,
                options.missing,
                extras=extras,
                weight=weight,
                na_values=options.na_values,
            )
            if options.skip_footer is None and None not in self.source.delimiters:
                check_no_totals(encoded.values, self.source.parts)
        return encoded

    def _relative(
        self, encoded: encoder.Encoded, name: str | None
    ) -> tuple[RowArray | None, float]:
        """Existing weights over their largest, and that largest."""
        if name is None:
            return None, 1
        own = [part.max() for (part,) in walk(encoded.extras[name])]
        largest = max((value for rank in self.source.comm.gather(own) for value in rank), default=1)
        return Lazy(lambda part: part / (largest or 1), encoded.extras[name]).if_large(), largest


def _fault(batch: Arrow, place: Place, name: str, row: int, what: str) -> str:
    value, where = batch[name][row].as_py(), place.of(row)
    if what == encoder.NEGATIVE:
        return f"Column {name!r} is negative in {where}."
    if what == "infinity":
        cure = f"Mend it, or add it to {option('na_values')} to count it as missing."
        return f"Column {name!r} has {value!r} in {where}. {cure}"
    spelling = f" ({value!r})" if isinstance(value, str) and value else ""
    message = f"Column {name!r} has a missing value{spelling} in {where}."
    if spelling and value.isalpha():
        message += f" If it is a real label, name it in {option('keep_values')}."
    return message
