"""What `diagnose` found, for a person or a program."""

from dataclasses import dataclass, field
from typing import Any

from stablefit._utils.display import Displayed, Table
from stablefit._utils.messages import some

_SHOWN_ENVIRONMENTS = 8
KINDS = {
    "effect": "follows the target, but weakly or in reverse in a hidden share of the rows",
    "stand-in": "only stands in for curves and interactions of the other columns",
    "environment": "makes predictions worse in the environments that are left out",
}


@dataclass(frozen=True)
class Finding:
    """What is known of one column. A figure that was not measured is None.

    Attributes
    ----------
    kind : {"effect", "stand-in", "environment"} or None
        Why the column is unstable: it is an effect of the target whose link weakens in some rows,
        it stands in for the others' curves, or held-out environments do better without it.
    evidence : str
        In words. For a column that is kept, what cleared it.
    cost : float
        The relative rise in a linear model's training squared error without this column alone.
    effect : float
        The deviation of its part in that model's prediction, over the target's. It has the sign of
        the slope for a numeric column, unless there are several classes.
    weak_share, weak_strength : float or None
        For an effect of the target: the share of the rows where its link is weak, and its
        signal-to-noise ratio there over that in the others. Below 0 it is reversed.
    left_by_weights, left_by_curves : float or None
        The share of its coefficient that remains under weights that favour the centre of the data,
        and beside the other columns' curves and interactions.
    held_out_change : float or None
        The relative change in the held-out environments' error without it.
    effects, std_errors : dict
        `effect` in each given environment where the column varies.
    """

    kind: str | None
    evidence: str
    cost: float
    effect: float
    weak_share: float | None = None
    weak_strength: float | None = None
    left_by_weights: float | None = None
    left_by_curves: float | None = None
    held_out_change: float | None = None
    effects: dict[Any, float] = field(default_factory=dict)
    std_errors: dict[Any, float] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Diagnosis(Displayed):
    """Which columns' effects are unlikely to hold elsewhere. Print it, or read its attributes.

    Attributes
    ----------
    unstable : list
        The columns to drop: their names, or their positions if X had no names.
    advice : str
    columns : dict
        From each column's name or position to a `Finding`.
    cost : float
        The relative rise in training squared error without all of `unstable`.
    min_ess : float
        1, or the floor of the decorrelating weights that helped in held-out environments.
    tested : bool
        False if the rows were too few for the columns, or the target was constant.
    n_rows : int
    environments : list
    """

    columns: dict[Any, Finding]
    cost: float
    min_ess: float
    tested: bool
    n_rows: int
    environments: list[Any]

    @property
    def unstable(self) -> list[Any]:
        return [name for name, finding in self.columns.items() if finding.kind]

    @property
    def advice(self) -> str:
        if not self.tested:
            return (
                "Nothing could be tested: that needs five rows for each column or level, and a "
                "target that varies. Use the plain model, or get more rows."
            )
        steps = []
        if unstable := self.unstable:
            steps.append(
                f"Drop {'column' if len(unstable) == 1 else 'columns'} {some(unstable, 8)} if new "
                f"rows may differ from these. That adds {self.cost:.0%} to the squared error on "
                "rows like these, so keep them all if nothing will change."
            )
        if self.min_ess < 1:
            steps.append(
                f"Weight the rows with Decorrelator(min_ess={self.min_ess:g}), which lowered the "
                "error in the environments that were left out."
            )
        return " ".join(steps) or "Nothing found: use the plain model."

    def _lines(self) -> list[str]:
        size = f"Diagnosis of {self.n_rows:,} rows and {len(self.columns):,} columns"
        if self.environments:
            size += f" in {len(self.environments)} environments"
        found = [(name, self.columns[name]) for name in self.unstable]
        reasons = [f"Column {n!r} {KINDS[f.kind]}: {f.evidence}." for n, f in found if f.kind]
        return [size, self.advice, *reasons]

    def _tables(self) -> list[Table]:
        if not self.tested:
            return []
        notes = {
            name: f"UNSTABLE ({finding.kind})" if finding.kind else f"kept; {finding.evidence}"
            for name, finding in self.columns.items()
        }
        width = max(map(len, notes.values()))
        columns = [("Column", "effect", "cost to drop", "verdict".ljust(width))] + [
            (str(name), f"{f.effect:+z.3f}", f"{f.cost:+.1%}", notes[name].ljust(width))
            for name, f in self.columns.items()
        ]
        if not (shown := self.environments[:_SHOWN_ENVIRONMENTS]):
            return [columns]
        title = "Effect in" if shown == self.environments else f"Effect in the first {len(shown)}"
        by_environment = [(title, *map(str, shown), "held-out error without it")]
        for name, f in self.columns.items():
            cells = [
                f"{f.effects[e]:+z.2f} ±{f.std_errors[e]:.2f}" if e in f.effects else "-"
                for e in shown
            ]
            change = "-" if f.held_out_change is None else f"{f.held_out_change:+z.1%}"
            by_environment.append((str(name), *cells, change))
        return [columns, by_environment]
