"""An optimizer, and a scheduler that steps after each epoch or after each batch."""

import warnings
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau


@dataclass
class Schedule:
    optimizer: Optimizer
    scheduler: Any
    interval: str

    def step(self, interval: str, record: dict[str, float]) -> None:
        if interval == self.interval:
            watched = record.get("validation", record["loss"])
            self.scheduler.step(*([watched] if self._watches else []))

    def restore(self, saved: dict[str, Any], same_length: bool) -> None:
        """With another number of epochs, go to where the new schedule would be by now."""
        if same_length or self._watches:
            self.optimizer.load_state_dict(saved["optimizer"])
            self.scheduler.load_state_dict(saved["scheduler"])
            return
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
            for _ in range(saved["steps"] if self.interval == "batch" else len(saved["history"])):
                self.scheduler.step()
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(saved["optimizer"] | {"param_groups": groups})

    @property
    def _watches(self) -> bool:
        return isinstance(self.scheduler, ReduceLROnPlateau)
