"""An optimizer, and a scheduler that steps after each epoch or after each batch."""

import warnings
from dataclasses import dataclass

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from stablefit.torch._checkpoint import Checkpoint, Record, ScheduleState


@dataclass
class Schedule:
    optimizer: Optimizer
    scheduler: LRScheduler
    interval: str  # "epoch" or "batch"

    def step(self, interval: str, record: Record) -> None:
        """Call this after each batch and each epoch. It acts only at its own interval."""
        if interval != self.interval:
            return
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(record.get("validation", record["loss"]))
        else:
            self.scheduler.step()

    def state(self) -> ScheduleState:
        return {"optimizer": self.optimizer.state_dict(), "scheduler": self.scheduler.state_dict()}

    def restore(self, saved: Checkpoint, epochs: int) -> None:
        """If the number of epochs has changed, go to where the new schedule would be by now."""
        if epochs == saved["settings"]["epochs"] or isinstance(self.scheduler, ReduceLROnPlateau):
            self.optimizer.load_state_dict(saved["optimizer"])
            self.scheduler.load_state_dict(saved["scheduler"])
            return
        steps_taken = saved["steps"] if self.interval == "batch" else len(saved["history"])
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
            for _ in range(steps_taken):
                self.scheduler.step()
        new_groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(saved["optimizer"] | {"param_groups": new_groups})
