"""From an estimate's uncertainty to its interval, with a warning where that is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

from stablefit._solvers.design_variance import Uncertainty
from stablefit._solvers.study import Study
from stablefit._utils.messages import option, some, warn
from stablefit._utils.types import Array
from stablefit._utils.validation import check_number
from stablefit._utils.warning_classes import EstimateWarning
from stablefit._weighers.estimate import Figure

_FEWEST_UNITS = 6  # effective rows or clusters in a group, for an interval to be trusted


@dataclass(frozen=True)
class Request:
    """What to make of a study.

    Attributes
    ----------
    names : list, or None for a single outcome
    confidence : float
    stratum_names : list, or None if the study's labels are not positions in such a list
    """

    names: Sequence[object] | None
    confidence: float
    stratum_names: Sequence[object] | None = None


def check_confidence(confidence: float) -> None:
    check_number(confidence, "confidence", 0.001, 0.999999)


def figures(values: Array, spread: Uncertainty, confidence: float) -> list[Figure]:
    """One for each outcome."""
    columns = values.tolist(), spread.std_errors.tolist(), spread.half_widths(confidence).tolist()
    return [
        Figure(value, error, (value - half_width, value + half_width))
        for value, error, half_width in zip(*columns, strict=True)
    ]


def check_design(
    study: Study, spread: Uncertainty, effective: dict[str, float], request: Request
) -> None:
    """Tell of whatever makes an interval doubtful. `effective` are the units of each group."""
    unit = "row" if study.clusters is None else "cluster"
    if spread.n_units == 1:
        raise ValueError(f"The data has one {unit}, and a standard error needs two or more.")
    group = min(effective, key=lambda name: effective[name])
    if effective[group] < _FEWEST_UNITS:
        warn(
            f"Under the weights, the {unit}s of {group} count as {effective[group]:.1f}. That is "
            "too few to measure the noise, so the standard error and the interval may be far too "
            "small.",
            EstimateWarning,
        )
    if lone := spread.lone_strata:
        names = request.stratum_names
        shown = [str(label if names is None else names[label]) for label in lone]  # type: ignore[call-overload]
        warn(
            f"Only one {unit} is in each of these strata: {some(shown)}. It is compared with the "
            "mean of all strata, which tends to overstate the error. Merge them with similar ones.",
            EstimateWarning,
        )
    if spread.clusters_cross_strata:
        warn(
            "Some clusters' labels occur in several strata, and are taken as a different cluster "
            "in each. If that is right, give them distinct labels. If a cluster really spans "
            f"strata, leave out {option('strata')}.",
            EstimateWarning,
        )
