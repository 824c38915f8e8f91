"""Deciding a `ColumnPlan`, from the options, the columns' types and a `Survey` of their values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from stablefit._data.columns import holds_labels
from stablefit._data.schema import MAX_COLUMNS, Schema
from stablefit._io import doubts
from stablefit._io.plan import ColumnPlan, ColumnUse
from stablefit._io.survey import Survey
from stablefit._io.tally import Tally, kind_of
from stablefit._io.text.guess import Guess
from stablefit._utils.messages import find_columns, option
from stablefit._utils.validation import check_width

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|idx|zip|zip.?code|post(al)?.?code|phone|ssn|sku|isbn)$"
    r"|^id[\W_]|^(index|row|row.?(number|no)|no\.?|nr\.?|#|unnamed: 0|__index_level_\d+__)$)"
    r"|[a-z](Id|ID)$"
)
# A column must be a "number" or a "category"; or must be put to "use" as whichever it holds; or,
# with "auto", is used only if it looks like a feature.
Demand = Literal["number", "category", "use", "auto"]


class _Request(NamedTuple):
    demand: Demand
    reason: str  # the plan's, if the column is used
    fitted_levels: frozenset[str] = frozenset()


def plan_fit(
    survey: Survey, target: str | None, weight: str | None, label: str | None = None
) -> ColumnPlan:
    """The plan for training rows. `label` is a column to use as a category, even if excluded."""
    source, options = survey.source, survey.options
    chosen = find_columns(options.columns or (), source.names, option("columns"))
    excluded = find_columns(options.exclude, source.names, option("exclude"))
    categorical = find_columns(options.categorical, source.names, option("categorical"))
    extras = _extras(survey, target, "category" if target in categorical else "use", weight)

    if options.columns is None:
        requests = dict.fromkeys(source.names, _Request("auto", "by its values"))
    else:
        requests = dict.fromkeys(chosen, _Request("use", f"named in {option('columns')}"))
    for name in source.categories:
        if name in requests and name not in source.indices:
            requests[name] = _Request("category", "categorical in the data frame")
    for name in categorical:
        requests[name] = _Request("category", f"named in {option('categorical')}")
    for name in [*excluded, *extras]:
        requests.pop(name, None)
    if label is not None:
        requests[label] = _Request("category", "it groups the rows")
    check_width(len(requests), MAX_COLUMNS)

    columns = {name: ColumnUse(name, "excluded") for name in excluded}
    columns |= _decide(survey, requests | extras)
    features = [name for name in requests if columns[name].used and name not in extras]
    plan = _plan(survey, columns, features, target, weight)
    if not features:
        raise _no_features(plan, requests)
    return plan


def plan_new_rows(
    survey: Survey,
    schema: Schema,
    features: Sequence[str],
    target: str | None,
    target_is_labels: bool,
    weight: str | None,
) -> ColumnPlan:
    """The plan that a fit implies. `features` are the source's names for `schema.columns`."""
    requests = {}
    for name, category in zip(features, schema.categories, strict=True):
        levels = frozenset(category.levels if category else ())
        requests[name] = _Request("category" if category else "number", "as in the fit", levels)
    extras = _extras(survey, target, "category" if target_is_labels else "number", weight)
    plan = _plan(survey, _decide(survey, requests | extras), features, target, weight)
    return replace(plan, unmatched=schema.unmatched)


def plan_weights(survey: Survey, name: str) -> ColumnPlan:
    """The plan that reads only a column of existing weights."""
    _check_column(name, survey.source.names, "sample_weight")
    return _plan(survey, _decide(survey, {name: _named("sample_weight")}), [name], None, name)


def plan_outcome(survey: Survey, name: str) -> ColumnPlan:
    """The plan that reads only an outcome, as numbers."""
    _check_column(name, survey.source.names, "outcome")
    return _plan(survey, _decide(survey, {name: _named("outcome")}), [name], None, None)


def plan_labels(survey: Survey, name: str, argument: str) -> ColumnPlan:
    """The plan that reads only a column of labels, however many differ. `argument` named it."""
    _check_column(name, survey.source.names, argument)
    is_text = name in survey.source.untyped
    use = ColumnUse(name, f"named as {option(argument)}", True, Guess("category"), is_text)
    return _plan(survey, {name: use}, [name], None, None)


def check_extras(names: Sequence[str], target: str | None, weight: str | None) -> None:
    """The target and the existing weights, if given, must be among the source's `names`."""
    for name, argument in [(target, "y"), (weight, "sample_weight")]:
        if name is not None:
            _check_column(name, names, argument)


def _check_column(name: object, names: Sequence[str], argument: str) -> None:
    if not isinstance(name, str):
        raise ValueError(f"With files or batches, {argument} must be a column's name.")
    if find_columns([name], names, option(argument)) != [name]:
        raise ValueError(f"{option(argument)} takes one column; got {name!r}.")


def _extras(
    survey: Survey, target: str | None, target_demand: Demand, weight: str | None
) -> dict[str, _Request]:
    """The requests for the target, the existing weights and the outcome."""
    check_extras(survey.source.names, target, weight)
    extras = {}
    for outcome in survey.options._outcomes:
        _check_column(outcome, survey.source.names, "outcome")
        extras[outcome] = _named("outcome")
    if target is not None:
        extras[target] = _named("y", target_demand)
    if weight is not None:
        extras[weight] = _named("sample_weight")
    return extras


def _named(argument: str, demand: Demand = "number") -> _Request:
    return _Request(demand, f"named as {option(argument)}")


def _plan(
    survey: Survey,
    decided: Mapping[str, ColumnUse],
    features: Sequence[str],
    target: str | None,
    weight: str | None,
) -> ColumnPlan:
    """The plan of these decisions. Every other column of the source is left out."""
    unused = ColumnPlan.of_nothing(survey.source.names, survey.missing)
    columns = {column.name: decided.get(column.name, column) for column in unused.columns}
    options = survey.options
    outcomes = tuple(name for name in options._outcomes if name in decided)
    purposes: dict[str | None, str] = dict.fromkeys(outcomes, "the outcome")
    purposes |= {target: option("y"), weight: "existing weights"}
    for name, purpose in purposes.items():
        if name:
            columns[name] = replace(columns[name], purpose=purpose)
    labels = {level for column in decided.values() for level in column.levels}
    missing = survey.missing.with_numbers(options.na_values, survey.decimal_mark(), labels)
    uses = (replace(c, levels=c.levels.difference(missing.na_numbers)) for c in columns.values())
    return ColumnPlan(tuple(uses), missing, tuple(features), target, weight, outcomes)


def _no_features(plan: ColumnPlan, candidates: Collection[str]) -> ValueError:
    if candidates and all(plan[name].reason == "empty" for name in candidates):
        return ValueError("The input has no rows, or only missing values.")
    reasons = "; ".join(f"{column.name!r} is {column.treatment}" for column in plan.columns[:5])
    return ValueError(f"There is no column to work on: {reasons}.")


def _decide(survey: Survey, requests: Mapping[str, _Request]) -> dict[str, ColumnUse]:
    """Each requested column's use: first by its name, then by its type, then by its tally.

    The user is told of every one that is left out, or whose reading is in doubt.
    """
    decided = _left_out_by_name(survey, [n for n in requests if requests[n].demand == "auto"])
    requests = {name: request for name, request in requests.items() if name not in decided}
    columns, tallies = _examine_all(survey, requests)
    marks, found = survey.guesser().marks, list(doubts.of_missing_codes(survey))
    for name, tally in tallies.items():
        decided[name] = _judge(columns[name], tally, survey.missing.na_values)
        found += doubts.of_reading(decided[name], tally, requests[name].demand, survey, marks)
    if survey.source.is_first_rank:
        doubts.tell((column for column in decided.values() if not column.used), found)
    return decided


def _left_out_by_name(survey: Survey, names: Sequence[str]) -> dict[str, ColumnUse]:
    """A column of fractions is no identifier, whatever it is called."""
    indices = survey.source.indices
    suspects = [name for name in names if name not in indices and _IDENTIFIER.search(name)]
    fractions = survey.holding_fractions(suspects)
    reasons = {name: "a data frame's index" for name in names if name in indices}
    reasons |= {n: "an identifier or a code, by its name" for n in suspects if n not in fractions}
    return {name: ColumnUse(name, reason) for name, reason in reasons.items()}


def _examine_all(
    survey: Survey, requests: Mapping[str, _Request]
) -> tuple[dict[str, ColumnUse], dict[str, Tally]]:
    """As `_examine`, after finding the columns whose strings are to be parsed."""
    source = survey.source
    text = source.untyped | {
        name
        for name, request in requests.items()
        if request.demand == "number" and holds_labels(source.schema.field(name).type)
    }
    while True:
        columns, tallies = _examine(survey, requests, text)
        # A typed file may hold numbers as strings, which only the tally of its labels shows.
        numbers = {
            name
            for name, tally in tallies.items()
            if requests[name].demand != "category" and tally.numbers_as_text
        }
        if numbers <= text:
            return columns, tallies
        text |= numbers


def _examine(
    survey: Survey, requests: Mapping[str, _Request], text: Collection[str]
) -> tuple[dict[str, ColumnUse], dict[str, Tally]]:
    """How each column would be read if it were used, and the tally of its values read so.

    `text` are the columns whose strings are to be parsed.
    """
    profiles = survey.profiles(
        name for name, request in requests.items() if name in text and request.demand != "category"
    )
    guesser, columns, tallies = survey.guesser(), {}, {}
    for name, (demand, reason, fitted_levels) in requests.items():
        arrow_type = survey.source.schema.field(name).type
        if demand == "category" and not pa.types.is_nested(arrow_type):
            holds = Guess("category")
        elif name in profiles:
            holds = guesser.guess(name, profiles[name], demand, survey.fitted_decimals.get(name))
        else:
            holds = Guess(kind_of(arrow_type))
        columns[name] = ColumnUse(
            name, reason, holds=holds, from_text=name in text, fitted_levels=fitted_levels
        )
        tallies[name] = Tally(holds.kind, auto=demand == "auto")
    return columns, survey.tallies(columns, tallies)


def _judge(column: ColumnUse, tally: Tally, na_values: Collection[str]) -> ColumnUse:
    """Use the column, or leave it out. It is an error if one that was asked for cannot be used."""
    objection = tally.objection(column.name)
    if objection is None:
        levels = column.fitted_levels or tally.levels.difference(na_values)
        return replace(column, used=True, levels=frozenset(levels))
    if tally.auto:
        return replace(column, reason=objection)
    raise ValueError(
        f"Column {column.name!r} cannot be used as it is: {objection}. Convert it to numbers, "
        f"leave it out, or name it in {option('categorical')}."
    )
