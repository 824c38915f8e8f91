"""What `ContextOffsets` found: the classes in each cluster, and the rows that stand for it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from stablefit._solvers.contexts import Classes, Contexts
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.types import Array

_EXAMPLES = 5
_SHOWN_CLASSES = 12


@dataclass(frozen=True, repr=False, eq=False)
class ContextReport(Displayed):
    """How the classes are spread over the contexts. Print it, or read its attributes.

    Attributes
    ----------
    contexts : list
        The labels of given contexts, or the numbers of clusters.
    classes : list
    counts : ndarray of shape (n_contexts, n_classes)
        In rows, or in weights with a mean of 1.
    examples : dict
        For each context, the positions of its five most typical rows. Look at them to name it.
    information : float
        The share of the uncertainty about the class that the offsets remove, from 0 to 1.
    is_shortcut : bool
        Whether the contexts clearly give the class away.
    n_given : int
        How many rows had a known context.
    """

    contexts: list[Hashable]
    classes: list[Hashable]
    counts: Array
    examples: dict[Hashable, list[int]]
    information: float
    is_shortcut: bool
    n_given: int

    @classmethod
    def of(
        cls, found: Contexts, classes: Classes, names: Array, labels: Array, n_given: int
    ) -> "ContextReport":
        """`names` are those of the contexts, and `labels` those of the classes."""
        counts = classes.table(found.clusters)
        present = np.flatnonzero(counts.sum(axis=1))
        order = np.argsort(found.distances, kind="stable")
        order = order[classes.used[order]]
        examples = {
            name: order[found.clusters[order] == code][:_EXAMPLES].tolist()
            for code, name in zip(present, names[present].tolist(), strict=True)
        }
        information = max(classes.information(found.offsets), 0.0)
        return cls(
            list(examples),
            labels.tolist(),
            counts[present],
            examples,
            information,
            found.is_shortcut,
            n_given,
        )

    def _lines(self) -> list[str]:
        size = f"{self.counts.sum():,.0f} rows in {len(self.contexts)} "
        size += f"contexts, given for {self.n_given:,}" if self.n_given else "clusters of style"
        if self.is_shortcut:
            verdict = "The context gives the class away, so a plain model would take a shortcut."
        elif self.n_given:
            verdict = "The context says little about the class."
        else:
            verdict = (
                "No clear shortcut: the style says little about the class, or is the class itself. "
                "Only what varies within the classes was clustered."
            )
        removed = f"The offsets explain {self.information:.0%} of the uncertainty about the class."
        return [f"ContextOffsets: {size}.", verdict, removed]

    def _tables(self) -> list[TextTable]:
        shown = np.sort(np.argsort(-self.counts.sum(axis=0), kind="stable")[:_SHOWN_CLASSES])
        title = "Context" if self.n_given else "Cluster"
        if len(shown) < len(self.classes):
            title += f" (the {len(shown)} largest classes)"
        rows = [(title, "rows", *(str(self.classes[k]) for k in shown), "typical rows")]
        for name, counts in zip(self.contexts, self.counts, strict=True):
            shares = (f"{share:.0%}" for share in counts[shown] / counts.sum())
            examples = ", ".join(map(str, self.examples[name]))
            rows.append((str(name), f"{counts.sum():,.0f}", *shares, examples))
        return [rows]
