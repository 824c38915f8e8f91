"""The two steps of loading a source, joined: decide a `ColumnPlan`, then follow it."""

from dataclasses import replace

from stablefit._data.columns import Labels
from stablefit._data.encoded_table import EncodedTable, Header, match_columns
from stablefit._data.schema import Reading, Schema, unmatched_columns
from stablefit._io import choose
from stablefit._io.options import FitColumns, Options
from stablefit._io.plan import ColumnPlan
from stablefit._io.reader import Reader
from stablefit._io.source import Source
from stablefit._io.survey import Survey
from stablefit._utils.types import Array, Estimator


class Loader:
    """One use of a source. It keeps the `plan`, for `Stream.roles_` and for writing the rows."""

    def __init__(
        self,
        source: Source,
        options: Options,
        fitted: Reading | None = None,
        missing: str = "error",
    ) -> None:
        self._source = source
        self._survey = Survey(source, options, fitted, missing)
        self.plan = ColumnPlan.of_nothing(source.names, self._survey.missing)

    def learn(self, asked: FitColumns) -> EncodedTable:
        """Training rows, with the plan in their schema."""
        plan = choose.plan_fit(self._survey, asked.y, asked.weight, asked.label)
        self.plan = replace(
            plan,
            target=plan.target if asked.reads_y else None,
            unmatched=unmatched_columns(plan.features, asked.matched),
        )
        reader = Reader(self._source, self.plan)
        table = reader.training_rows()
        reading = self.plan.reading(self._survey.options, reader.parsed)
        return replace(table, schema=replace(table.schema, reading=reading))

    def read(
        self,
        weigher: Estimator,
        schema: Schema,
        target: str | None,
        labels: bool,
        weight: str | None = None,
    ) -> EncodedTable:
        """New rows, in the columns and levels of the fit. With `labels`, y is a category."""
        choose.check_extras(self._source.names, target, weight)
        features = self._features(weigher, schema, [target, weight])
        self.plan = choose.plan_new_rows(self._survey, schema, features, target, labels, weight)
        return Reader(self._source, self.plan).new_rows(schema)

    def _features(self, weigher: Estimator, schema: Schema, extras: list[str | None]) -> list[str]:
        """The source's names for the fit's columns."""
        names, options = self._source.names, self._survey.options
        if schema.reading and names == list(schema.reading.roles or ()):
            return schema.columns  # even with no header, the columns left out are where they were
        spare = [*filter(None, extras), *options._outcomes, *options.exclude]
        return match_columns(weigher, schema.columns, Header(names, self._source.named), spare)

    def numbers(self, name: str) -> Array:
        """An outcome, with NaN for a missing value unless those are errors."""
        self.plan = choose.plan_outcome(self._survey, name)
        return Reader(self._source, self.plan).numbers()

    def labels(self, name: str, argument: str) -> Labels:
        """A column of clusters or strata."""
        return Reader(self._source, choose.plan_labels(self._survey, name, argument)).labels()

    def existing_weights(self, name: str) -> Array:
        """A column of weights to multiply the output by, with 0 where a missing one is dropped."""
        return Reader(self._source, choose.plan_weights(self._survey, name)).weights()
