"""A source, read as a table to learn from or to weigh."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stablefit._disk import Lazy, walk
from stablefit._io.encode import Encoded, check_no_totals, encode, learn_schema, matrix
from stablefit._io.options import Options
from stablefit._io.roles import Chooser, Role
from stablefit._io.source import Source
from stablefit._rows import Rows
from stablefit._schema import MAX_COLUMNS, Reading, Schema, Table
from stablefit._team import Team
from stablefit._validation import Array, check_width


class Reader:
    def __init__(self, data: Any, options: Options, team: Team) -> None:
        self.source, self._options, self.team = Source(data, options, team), options, team
        self.roles: dict[str, Role] = {}
        self._decimals: dict[str, str] = {}
        self.all_types = False  # whether to find the types of the columns left out too
        self._learned: tuple[Any, Table, dict[str, Role]] | None = None

    def learn(self, target: str | None, weight: str | None) -> Table:
        if self._learned is None or self._learned[0] != (target, weight):
            self._learned = (target, weight), self._learn(target, weight), self.roles
        _, table, self.roles = self._learned
        return table

    def read(
        self,
        schema: Schema,
        means: Array,
        target: str | None,
        weight: str | None,
        labels: bool = False,
    ) -> Table:
        """New rows, in the columns and levels of the training rows."""
        features, known = schema.columns, schema.reading
        if known:
            self._decimals = known.decimals
            self._options = self.source.options = replace(
                self._options,
                na_values=[*known.na_values, *self._options.na_values],
                keep_values=[*known.keep_values, *self._options.keep_values],
            )
        unnamed = [f"x{j}" for j in range(len(features))]
        others = [name for name in self.source.names if name not in (target, weight)]
        if features == unnamed and len(others) == len(features) and not {*others} & {*unnamed}:
            features = others  # it was fitted on an array
        self._options.find(features, self.source.names, "The weigher")
        asked = {
            name: "category" if category else "number"
            for name, category in zip(features, schema.categories, strict=True)
        }
        extras = self._extras(target, weight)
        if target is not None:
            extras[target] = "category" if labels else "number"
        self._choose(extras | asked, weight, target, [])
        encoded = self._encode(features, list(extras), weight)
        X = matrix(encoded, [self.roles[name] for name in features], schema, means, warn=True)
        return Table(Rows(X), schema, self._target(encoded, target), encoded.kept)

    def _learn(self, target: str | None, weight: str | None) -> Table:
        options, names = self._options, self.source.names
        chosen, excluded, labelled = (
            options.find(getattr(options, option) or (), names, options.name(option))
            for option in ("columns", "exclude", "categorical")
        )
        extras = self._extras(target, weight)
        asked = (
            dict.fromkeys(names, "auto")
            if options.columns is None
            else dict.fromkeys(chosen, "use")
        )
        asked |= {
            name: "category"
            for name in self.source.categories
            if asked.get(name) and name not in self.source.indices
        }
        asked |= dict.fromkeys(labelled, "category")
        asked = {name: kind for name, kind in asked.items() if name not in {*excluded, *extras}}
        check_width(len(asked), MAX_COLUMNS)
        self._choose(asked | extras, weight, target, excluded)
        features = [name for name in asked if self.roles[name].kind]
        if not features and all(self.roles[name].reason == "empty" for name in asked) and asked:
            raise ValueError("The input has no rows, or only missing values.")
        if not features:
            reasons = "; ".join(
                f"{name!r} is {role}" for name, role in list(self.roles.items())[:5]
            )
            raise ValueError(f"There is no column to work on: {reasons}.")
        roles = [self.roles[name] for name in features]
        widths = [len(role.levels) or 1 for role in roles]
        widest = f" once encoded ({features[np.argmax(widths)]!r} has {max(widths):,} levels)"
        check_width(sum(widths), MAX_COLUMNS, widest)
        encoded = self._encode(features, list(extras), weight)
        if not any(self.team.gather(len(encoded.values))):
            raise ValueError("The input has no rows, or none without a missing value.")
        base = None if weight is None else self._relative(encoded.extras[weight], weight)
        schema, means = learn_schema(self.source, encoded, self.roles, features, base)
        marks = {name: self.roles[name].decimal or options.decimal for name in features}
        decimals = {name: mark for name, mark in marks.items() if mark}
        reading = Reading(decimals, list(options.na_values), list(options.keep_values), weight)
        schema = replace(schema, reading=reading)
        rows = Rows(matrix(encoded, roles, schema, means, warn=False), base, self.team)
        return Table(rows, schema, self._target(encoded, target), encoded.kept)

    def _extras(self, target: str | None, weight: str | None) -> dict[str, str]:
        options, extras = self._options, {}
        labelled = options.find(options.categorical, self.source.names, options.name("categorical"))
        for name, option, kind in [(target, "y", "use"), (weight, "sample_weight", "number")]:
            if name is None:
                continue
            if not isinstance(name, str):
                raise ValueError(f"With files or batches, {option} must be a column's name.")
            options.find([name], self.source.names, options.name(option))
            extras[name] = "category" if name in labelled and kind == "use" else kind
        return extras

    def _choose(
        self, asked: Mapping[str, str], weight: str | None, target: str | None, excluded: list[str]
    ) -> None:
        chooser = Chooser(self.source, asked, self.all_types, self._decimals)
        reasons = dict.fromkeys(excluded, "excluded")
        reasons |= {
            name: use
            for name, use in [(target, self._options.name("y")), (weight, "existing weights")]
            if name
        }
        roles = {name: chooser.role(name) for name in self.source.names}
        self.roles = {n: replace(r, reason=reasons.get(n, r.reason)) for n, r in roles.items()}

    def _encode(self, features: list[str], extras: list[str], weight: str | None) -> Encoded:
        with self.team.together():
            encoded = encode(self.source, self.roles, features, extras, weight)
            check_no_totals(self.source, encoded.values)
            return encoded

    def _relative(self, weights: Array, name: str) -> Any:
        largest = max(self.team.gather(max((part.max() for (part,) in walk(weights)), default=0)))
        if largest == 0:
            raise ValueError(f"Column {name!r} is zero in every row.")
        return Lazy(lambda part: part / largest, weights).if_large()

    def _target(self, encoded: Encoded, name: str | None) -> Any:
        if name is None:
            return None
        levels, found = np.array(self.roles[name].levels), encoded.extras[name]
        return Lazy(lambda codes: levels[codes.astype(np.intp)], found) if len(levels) else found
