import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from stablefit._utils.progress import progress_bar
from stablefit._utils.validation import check_choice, check_number, check_weights
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.offsets import ContextOffsets
from stablefit.metrics import EnvironmentErrors
from stablefit.torch import _checkpoint, _ranks, _survey
from stablefit.torch._data import Keys, check_keys
from stablefit.torch._losses import LOSSES
from stablefit.torch._modes import seeded, split_frozen
from stablefit.torch._ops import checked_device
from stablefit.torch._run import Record, Run
from stablefit.torch._schedule import Schedule
from stablefit.torch._scoring import Scorer
from stablefit.torch._weigher import StableNetWeigher

_ONCE = 2**31  # in place of an epoch's number, to seed what is done before the first
_WEIGHERS = {
    "batch": StableNetWeigher,
    "global": StableNetWeigher,
    "context": ConfounderBalancer,
    "offsets": ContextOffsets,
    "none": object,
}


class StableNetTrainer:
    """Trains a backbone and a head on a loss whose rows are reweighted.

    Parameters
    ----------
    backbone, head : Module
        Inputs to features of shape (batch, n_features), and those to scores. Trained in place.
    task : {"classification", "regression"}, default="classification"
    weighting : {"batch", "global", "context", "offsets", "none"}, default="batch"
        Decorrelate the features of each batch, as the paper does; decorrelate those of all rows
        before each epoch; balance the contexts of the classes; offset the logits by the class
        frequencies among images of a like style, which does best on real images; or do nothing.
    weigher : optional
        A `StableNetWeigher` for "batch" and "global", a `ConfounderBalancer` for "context", or a
        `ContextOffsets` for "offsets".
    context_layers : sequence of str, optional
        The backbone's modules whose outputs describe the context. By default, for "context" the
        last one at its first reduced spatial size, and for "offsets" those of `style_statistics`.
    epochs : int, default=20
    batch_size : int, default=128
        For a Dataset. A DataLoader keeps its own.
    lr, weight_decay : float, default=1e-3 and 0.01
        For the default optimizer, AdamW.
    optimizer : callable, optional
        From the parameters to an optimizer.
    scheduler : callable, optional
        From the optimizer to a scheduler. Cosine decay by default. ``ReduceLROnPlateau`` watches
        the validation error, or without one the loss.
    scheduler_interval : {"epoch", "batch"}, default="epoch"
    loss : callable, optional
        From (scores, targets) to one loss for each row. Cross-entropy or squared error by default.
    keys : tuple, optional
        For batches that are dicts: the keys of (input, target), or (input, target, environment).
        With a list of keys as the input, the backbone gets a dict of those.
    autocast : {torch.bfloat16, torch.float16}, optional
        Mixed precision. The loss is scaled for float16. By default, that of an enclosing autocast.
    cache_features : bool, default=False
        Run a frozen backbone, or the frozen start of an ``nn.Sequential``, once and in eval mode.
        Its output stays in the host's memory, so augmentation is drawn only once.
    monitor : {"mean", "pooled", "worst", "worst_group"}, default="mean"
        Which figure of `evaluate` is the validation error.
    patience : int, optional
        Stop after this many epochs without a lower validation error.
    callback : callable, optional
        Called with the trainer after each epoch, on every rank. If it returns True, training stops.
    device : str or torch.device, optional
        By default, where the parameters are.
    checkpoint : path, optional
        A file that is replaced, atomically, after each epoch.
    random_state : int, optional
        Seeds shuffling, dropout, augmentation and the default weigher. By default a seed is drawn
        from torch's generator.
    sync : bool or ProcessGroup, default=True
        Under torch.distributed, train with DistributedDataParallel and solve the weights over all
        ranks' rows. The ranks split a Dataset. Rank 0 writes the checkpoint.
    verbose : bool, optional
        Whether to show a progress bar. By default, once training has run for two seconds.

    Attributes
    ----------
    model : Module
        The backbone and the head in sequence.
    history_ : list of dict
        For each epoch, the mean weighted ``loss`` and the mean ``ess`` of its batches, and the
        ``validation`` error if there is one.
    best_epoch_ : int or None
        With validation data, the position in `history_` of the epoch that the model is left at.
    weigher_ : StableNetWeigher, ConfounderBalancer, ContextOffsets or None
    weights_ : Tensor of shape (n_rows,) or None
        The latest weights of the rows, for "global" and "context".
    offsets_ : Tensor of shape (n_rows, n_classes) or None

    References
    ----------
    Zhang, Cui, Xu, Zhou, He and Shen. Deep Stable Learning for Out-Of-Distribution Generalization.
    CVPR, 2021.
    """

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        *,
        task: str = "classification",
        weighting: str = "batch",
        weigher: Any = None,
        context_layers: Sequence[str] | None = None,
        epochs: int = 20,
        batch_size: int = 128,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        optimizer: Callable[[Any], torch.optim.Optimizer] | None = None,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
        scheduler_interval: str = "epoch",
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        keys: Keys = None,
        autocast: torch.dtype | None = None,
        cache_features: bool = False,
        monitor: str = "mean",
        patience: int | None = None,
        callback: Callable[["StableNetTrainer"], bool | None] | None = None,
        device: str | torch.device | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: int | None = None,
        sync: Any = True,
        verbose: bool | None = None,
    ) -> None:
        _ranks.check_sync(sync)
        check_choice(task, "task", LOSSES)
        check_choice(weighting, "weighting", _WEIGHERS)
        check_choice(scheduler_interval, "scheduler_interval", ["epoch", "batch"])
        check_choice(monitor, "monitor", ["mean", "pooled", "worst", "worst_group"])
        check_keys(keys)
        check_number(epochs, "epochs", 1, integer=True)
        check_number(batch_size, "batch_size", 1, integer=True)
        check_number(lr, "lr", 0)
        check_number(weight_decay, "weight_decay", 0)
        if random_state is not None:
            check_number(random_state, "random_state", 0, 2**63 - 1, integer=True)
        if patience is not None:
            check_number(patience, "patience", 1, integer=True)
        if autocast not in (None, torch.bfloat16, torch.float16):
            raise ValueError(f"autocast must be torch.bfloat16 or torch.float16; got {autocast!r}.")
        if task == "regression" and (weighting == "offsets" or monitor == "worst_group"):
            raise ValueError('weighting="offsets" and monitor="worst_group" need classes.')
        kind = _WEIGHERS[weighting]
        if weigher is not None and not isinstance(weigher, kind):
            raise ValueError(f"With weighting={weighting!r}, weigher must be a {kind.__name__}.")
        for name, factory in [("optimizer", optimizer), ("scheduler", scheduler)]:
            if factory is not None and not callable(factory):
                raise ValueError(
                    f"{name} must be a function that makes the {name}, such as a lambda."
                )
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of the trainer; got {callback!r}.")
        self.model = nn.Sequential(_ranks.unwrapped(backbone), _ranks.unwrapped(head))
        if device is not None:
            self.model.to(checked_device(device))
        self._task, self._weighting, self._weigher = task, weighting, weigher
        self._context_layers, self._keys, self._autocast = context_layers, keys, autocast
        self._epochs, self._batch_size = int(epochs), int(batch_size)
        self._optimizer = optimizer or (
            lambda p: torch.optim.AdamW(p, float(lr), weight_decay=float(weight_decay))
        )
        self._scheduler, self._interval = scheduler, scheduler_interval
        self._loss, self._cache_features = loss or LOSSES[task], cache_features
        self._monitor, self._patience, self._callback = monitor, patience, callback
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._random_state, self._sync, self._verbose = random_state, sync, verbose

    def fit(
        self, data: Any, *, validation: Any = None, sample_weight: Any = None, resume: bool = False
    ) -> Self:
        """Train. A part of the model that needs no gradients and is in eval mode stays so.

        Parameters
        ----------
        data : Dataset or DataLoader
            Of (input, target) pairs, or of dicts with `keys`. Further items are ignored.
        validation : optional
            What `evaluate` takes. It is scored after each epoch, and the best epoch is kept.
        sample_weight : array of shape (n_rows,), optional
            Fixed weights for the data set's rows, which multiply the learned ones.
        resume : bool, default=False
            Go on from the checkpoint if there is one. The result is that of an unbroken run. With
            more `epochs` than before, the rest of the run follows the longer schedule.

        Returns
        -------
        self
        """
        if self._patience and validation is None:
            raise ValueError("patience needs validation data.")
        frozen, stages = (None, self.model[0])
        if self._cache_features:
            frozen, stages = split_frozen(self.model[0])
        run = self._start(data, sample_weight, stages)
        comm = run.comm
        schedule, settings = self._plan(run, validation is not None)
        with comm.together():
            saved = None if comm.rank else _checkpoint.resume(self._checkpoint, resume, settings)
        saved = comm.share(saved)
        drawn = int(torch.randint(2**62, ())) if self._random_state is None else self._random_state
        self._seed = saved["seed"] if saved else comm.share(int(drawn))
        self.weigher_: Any = self._weigher if self._weighting in ("batch", "global") else None
        if saved:
            self._restore_weigher(saved["weigher"])
            run.restore(saved, schedule, saved["settings"]["epochs"] == self._epochs)
        describing = self._weigher, self._context_layers, frozen
        with seeded(run.device, self._seed, _ONCE), comm.together():
            validate = self._scorer.validator(validation, frozen, stages, self._monitor)
        once = _ONCE if frozen is not None or self._weighting != "context" else self._epochs
        with seeded(run.device, self._seed, once, comm.rank):
            if self._weighting == "context" and not saved:
                pilot = self._optimizer(self.model.parameters()), self._seed
                self.weigher_ = _survey.balance(run, *describing, self._task, *pilot)
            elif self._weighting == "offsets" and not saved:
                self.weigher_ = _survey.offset(run, *describing)
            elif frozen is not None:
                _survey.survey(run, frozen)
        self._train(run, schedule, settings, stages, validate)
        if run.best is not None:
            self.model.load_state_dict(run.best)
        return self

    def predict(self, data: Any) -> Tensor:
        """Classes or values, on the CPU, in the order of the Dataset or of the DataLoader."""
        return self._scorer.predict(data)

    def evaluate(self, data: Any, *, metric: Any = None) -> EnvironmentErrors:
        """The error in each environment, of all rows pooled, and of the worst class in any one.

        Parameters
        ----------
        data : mapping, Dataset or DataLoader
            A mapping from each environment's name to its data, or data of (input, target,
            environment) triples. Pairs count as one environment, "all".
        metric : str or callable, optional
            As for `metrics.environment_errors`. The error rate or the RMSE by default.
        """
        return self._scorer.evaluate(data, metric)

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, self._task, self._batch_size, self._keys, self._autocast)

    def _start(self, data: Any, sample_weight: Any, stages: nn.Module) -> Run:
        comm, scorer = _ranks.synced(self._sync), self._scorer
        batches = scorer.batches(data, comm)
        by_row = self._cache_features or self._weighting not in ("batch", "none")
        if batches.n_rows is None and (sample_weight is not None or by_row):
            raise ValueError(
                'sample_weight, cache_features and every weighting but "batch" and "none" need '
                "rows that can be indexed, not an IterableDataset or a loader without batching."
            )
        fixed = None
        if sample_weight is not None:
            values, largest = check_weights(sample_weight, batches.n_rows or 0, "sample_weight")
            fixed = torch.tensor(values / largest / (values / largest).mean(), dtype=torch.float32)
        network = _ranks.for_training(self.model, stages, self._sync)
        device, precision = scorer.like.device, scorer.precision
        return Run(self.model, network, self._loss, batches, comm, device, precision, fixed)

    def _plan(self, run: Run, validates: bool) -> tuple[Schedule, dict[str, Any]]:
        """The schedule, and the settings that a checkpoint must share with this run."""
        optimizer, count = self._optimizer(self.model.parameters()), run.batches.count
        group = optimizer.param_groups[0]
        first: dict[str, Any] = {key: group[key] for key in ("betas", "momentum") if key in group}
        first |= {key: float(group.get(key) or 0) for key in ("lr", "weight_decay")}
        length = count if self._interval == "batch" else 1
        if self._scheduler:
            scheduler = self._scheduler(optimizer)
        elif length:
            scheduler = CosineAnnealingLR(optimizer, self._epochs * length)
        else:
            raise ValueError(
                'A stream has no length: scheduler_interval="batch" needs a scheduler.'
            )
        fixed = run.sample_weight
        return Schedule(optimizer, scheduler, self._interval), {
            "optimizer": _checkpoint.described(optimizer, first),
            "sample_weight": fixed if fixed is None else f"{zlib.crc32(fixed.numpy().data):08x}",
            "task": self._task,
            "weighting": self._weighting,
            "epochs": self._epochs,
            "data": {"rows": run.batches.n_rows, "batches": count},
            "parameters": {name: list(p.shape) for name, p in self.model.named_parameters()},
            "scheduler": _checkpoint.described(scheduler, scheduler.state_dict()),
            "scheduler_interval": self._interval,
            "weigher": _checkpoint.described(self._weigher, getattr(self._weigher, "__dict__", {})),
            "context_layers": self._context_layers and list(self._context_layers),
            "validation": self._monitor if validates else None,
        }

    def _train(
        self,
        run: Run,
        schedule: Schedule,
        settings: dict[str, Any],
        stages: nn.Module,
        validate: Callable[[], Record],
    ) -> None:
        comm, done, count = run.comm, len(run.history), run.batches.count

        def after_step(record: Record) -> None:
            schedule.step("batch", record)
            run.steps += 1
            bar.update()

        self._publish(run)
        with progress_bar(
            self._verbose if comm.rank == 0 else False,
            total=count and count * self._epochs,
            initial=(count or 0) * done,
            unit=" batches",
        ) as bar:
            for epoch in range(done, self._epochs):
                best = run.best_epoch
                if self._patience and best is not None and epoch - best > self._patience:
                    break
                bar.set_description_str(f"Epoch {epoch + 1}/{self._epochs}", refresh=False)
                with seeded(run.device, self._seed, epoch, comm.rank):
                    if self._weighting == "global":
                        scored = self._scorer.scored(run.batches.in_order(), stages)
                        features = torch.cat([output.cpu() for _, output in scored])
                        run.weights = _ranks.joined(comm, self._weigh(features))
                    weigh = self._weigh if self._weighting == "batch" else None
                    batches = run.batches.epoch(epoch, self._seed)
                    record = run.train(batches, schedule.optimizer, weigh, after_step)
                    with comm.together():
                        figures = validate()
                    record |= comm.share(figures)
                schedule.step("epoch", record)
                run.note(record)
                bar.set_postfix(record, refresh=False)
                self._publish(run)
                self._save(run, schedule, settings)
                if self._callback and any(comm.gather(bool(self._callback(self)))):
                    break

    def _publish(self, run: Run) -> None:
        self.history_, self.best_epoch_ = run.history, run.best_epoch
        self.weights_, self.offsets_ = run.weights, run.offsets

    def _save(self, run: Run, schedule: Schedule, settings: dict[str, Any]) -> None:
        if self._checkpoint:
            weigher = self.weigher_.state_dict() if isinstance(self.weigher_, nn.Module) else None
            state = run.state(schedule) | {"seed": self._seed, "weigher": weigher}
            with run.comm.together():
                if run.comm.rank == 0:
                    _checkpoint.save(self._checkpoint, state | {"settings": settings})

    def _restore_weigher(self, state: dict[str, Tensor] | None) -> None:
        if state is not None:
            weigher = self._weigher_for(state["memory_features"].shape[1])
            if weigher.memory_features.shape != state["memory_features"].shape:
                raise ValueError(f"{self._checkpoint} was made with another weigher's memory.")
            weigher.load_state_dict(state)

    def _weigher_for(self, n_features: int) -> StableNetWeigher:
        if self.weigher_ is None:
            self.weigher_ = StableNetWeigher(
                n_features,
                memory="average" if self._weighting == "batch" else "none",
                random_state=self._seed,
                device=self._scorer.like.device,
                sync=self._sync,
            )
        return self.weigher_

    def _weigh(self, features: Tensor) -> Tensor:
        features = features.flatten(1)
        return self._weigher_for(features.shape[1]).train()(features)
