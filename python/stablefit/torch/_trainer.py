import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from stablefit._utils import urls
from stablefit._utils.progress import progress_bar
from stablefit._utils.validation import check_choice, check_number, check_weights
from stablefit.metrics import EnvironmentErrors
from stablefit.torch import _checkpoint
from stablefit.torch._arguments import checked_device
from stablefit.torch._checkpoint import Checkpoint, Record
from stablefit.torch._data import Batches, Data, Keys, check_keys
from stablefit.torch._modes import seeded, split_frozen
from stablefit.torch._preparation import fill_cache
from stablefit.torch._ranks import ONE_PROCESS, Ranks, Sync, check_sync, synced, unwrapped
from stablefit.torch._row_losses import LOSS_OF_TASK, RowLoss
from stablefit.torch._run import BEFORE_TRAINING, FeaturesAndScores, Run
from stablefit.torch._schedule import Schedule
from stablefit.torch._scoring import EvaluationData, Metric, Scorer
from stablefit.torch._settings import (
    Settings,
    checksum,
    describe_loss,
    describe_optimizer,
    describe_options,
)
from stablefit.torch._weightings import WEIGHTINGS, TrainerWeigher, Weighting, WeightingOptions


class StableNetTrainer:
    """Trains a backbone and a head on a loss whose rows are reweighted.

    Parameters
    ----------
    backbone, head : Module
        The backbone maps inputs to features of shape (batch, n_features), and the head maps those
        to scores. Both are trained in place.
    task : {"classification", "regression"}, default="classification"
    weighting : {"batch", "global", "context", "offsets", "none"}, default="batch"
        - "batch": decorrelate the features of each batch, as the paper does.
        - "global": decorrelate the features of all rows, before each epoch.
        - "context": weight the rows so that their contexts are balanced across the classes.
        - "offsets": add to the logits the log frequencies of the classes among images of similar
          style. This does best on real images.
        - "none": plain training.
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
        From the parameters to an optimizer. LBFGS gets a closure, in which the weights stay fixed.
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
    checkpoint : path or URL, optional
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

    Examples
    --------
    >>> from torch import nn
    >>> from torch.utils.data import TensorDataset
    >>> _ = torch.manual_seed(0)
    >>> x = torch.randn(256, 4)
    >>> data = TensorDataset(x, (x[:, 0] > 0).long())
    >>> trainer = sf.torch.StableNetTrainer(nn.Linear(4, 8), nn.Linear(8, 2), epochs=10, lr=0.05)
    >>> trainer.fit(data).evaluate(data).pooled < 0.1  # the error rate
    True
    """

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        *,
        task: str = "classification",
        weighting: str = "batch",
        weigher: TrainerWeigher | None = None,
        context_layers: Sequence[str] | None = None,
        epochs: int = 20,
        batch_size: int = 128,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        optimizer: Callable[[Iterator[nn.Parameter]], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        scheduler_interval: str = "epoch",
        loss: RowLoss | None = None,
        keys: Keys = None,
        autocast: torch.dtype | None = None,
        cache_features: bool = False,
        monitor: str = "mean",
        patience: int | None = None,
        callback: Callable[["StableNetTrainer"], bool | None] | None = None,
        device: str | torch.device | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: int | None = None,
        sync: Sync = True,
        verbose: bool | None = None,
    ) -> None:
        check_sync(sync)
        check_choice(task, "task", LOSS_OF_TASK)
        check_choice(weighting, "weighting", WEIGHTINGS)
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
        needs_classes = WEIGHTINGS[weighting].needs_classes or monitor == "worst_group"
        if task == "regression" and needs_classes:
            raise ValueError('weighting="offsets" and monitor="worst_group" need classes.')
        kind = WEIGHTINGS[weighting].weigher_type
        if weigher is not None and not isinstance(weigher, kind):
            raise ValueError(f"With weighting={weighting!r}, weigher must be a {kind.__name__}.")
        for name, factory in [("optimizer", optimizer), ("scheduler", scheduler)]:
            if factory is not None and not callable(factory):
                raise ValueError(
                    f"{name} must be a function that makes the {name}, such as a lambda."
                )
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of the trainer; got {callback!r}.")
        self.model = nn.Sequential(unwrapped(backbone), unwrapped(head))
        if device is not None:
            self.model.to(checked_device(device))
        self._task, self._weighting, self._weigher = task, weighting, weigher
        self._context_layers, self._keys, self._autocast = context_layers, keys, autocast
        self._epochs, self._batch_size = int(epochs), int(batch_size)
        adam = partial(torch.optim.AdamW, lr=float(lr), weight_decay=float(weight_decay))
        self._optimizer = optimizer or adam
        self._scheduler, self._interval = scheduler, scheduler_interval
        self._loss, self._cache_features = loss or LOSS_OF_TASK[task], cache_features
        self._monitor, self._patience, self._callback = monitor, patience, callback
        self._checkpoint = None if checkpoint is None else urls.plain(checkpoint)
        self._random_state, self._sync, self._verbose = random_state, sync, verbose

    def fit(
        self,
        data: Data,
        *,
        validation: EvaluationData | None = None,
        sample_weight: ArrayLike | None = None,
        resume: bool = False,
    ) -> Self:
        """Train. A submodule that needs no gradients and is in eval mode stays in eval mode.

        Parameters
        ----------
        data : Dataset or DataLoader
            Of (input, target) pairs, or of dicts with `keys`. Further items are ignored.
        validation : optional
            What `evaluate` takes. It is scored after each epoch, and the best epoch is kept.
        sample_weight : array of shape (n_rows,), optional
            Fixed weights for the data set's rows, which multiply the learned ones.
        resume : bool, default=False
            Continue from the checkpoint if there is one, with the result of an uninterrupted run.
            With more `epochs` than before, the rest of the run follows the longer schedule.

        Returns
        -------
        self
        """
        if self._patience and validation is None:
            raise ValueError("patience needs validation data.")
        ranks, scorer = synced(self._sync), self._scorer
        batches = scorer.batches(data, ranks)
        self._build_lazy_modules(batches)
        cached_layers, uncached_layers = None, self.model[0]
        if self._cache_features:
            cached_layers, uncached_layers = split_frozen(self.model[0])
        by_row = self._cache_features or WEIGHTINGS[self._weighting].needs_row_numbers
        if by_row or sample_weight is not None:
            with ranks.failing_together():
                batches.number_rows()
        fixed_weights = None if sample_weight is None else _with_mean_one(sample_weight, batches)
        # This comes before the optimizer, because it gives every rank the parameters of rank 0.
        network = ranks.averaging_gradients(FeaturesAndScores(self.model, uncached_layers))
        optimizer = self._new_optimizer()
        optimizer_settings = describe_optimizer(optimizer)  # before a scheduler changes them
        schedule = Schedule(optimizer, self._new_scheduler(optimizer, batches), self._interval)
        settings = self._settings(
            optimizer_settings, schedule, batches, fixed_weights, validation is not None
        )
        saved = ranks.run_on_first(
            lambda: _checkpoint.starting_point(self._location, resume, settings, self._random_state)
        )
        run = Run(
            model=self.model,
            cached_layers=cached_layers,
            uncached_layers=uncached_layers,
            network=network,
            loss=self._loss,
            batches=batches,
            sample_weight=None if fixed_weights is None else _among_drawn(fixed_weights, batches),
            ranks=ranks,
            device=scorer.device,
            precision=scorer.precision,
            seed=self._choose_seed(saved, ranks),
        )
        weighting = self._new_weighting(run)
        self.weigher_ = weighting.weigher
        if saved:
            weighting.restore(saved)
            run.restore(saved)
            schedule.restore(saved, self._epochs)
        with seeded(run.device, run.seed, BEFORE_TRAINING), ranks.failing_together():
            validate = scorer.validator(validation, cached_layers, uncached_layers, self._monitor)
        if saved:  # a checkpoint holds all that `prepare` makes but the cache
            with run.seeded(BEFORE_TRAINING):
                fill_cache(run)
        else:
            weighting.prepare()
        self._train(run, weighting, schedule, settings, validate)
        if run.best_model_state is not None:
            self.model.load_state_dict(run.best_model_state)
        return self

    def predict(self, data: Data) -> Tensor:
        """Classes or values, on the CPU, in the order of the Dataset or of the DataLoader."""
        return self._scorer.predict(data)

    def evaluate(self, data: EvaluationData, *, metric: Metric = None) -> EnvironmentErrors:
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

    @property
    def _location(self) -> str | None:
        """Of the checkpoint. A trainer that an earlier release pickled holds it as a Path."""
        return None if self._checkpoint is None else os.fspath(self._checkpoint)

    def _build_lazy_modules(self, batches: Batches) -> None:
        """A module such as LazyLinear has no parameters until it has seen a batch."""
        if any(map(is_lazy, self.model.state_dict(keep_vars=True).values())):
            scorer = self._scorer
            with seeded(scorer.device, self._choose_seed(None, ONE_PROCESS)):
                next(scorer.outputs(batches.in_order(), self.model), None)

    def _new_optimizer(self) -> Optimizer:
        return self._optimizer(self.model.parameters())

    def _new_scheduler(self, optimizer: Optimizer, batches: Batches) -> LRScheduler:
        if self._scheduler:
            return self._scheduler(optimizer)
        steps_per_epoch = batches.count if self._interval == "batch" else 1
        if not steps_per_epoch:
            raise ValueError(
                'A stream has no length: scheduler_interval="batch" needs a scheduler.'
            )
        return CosineAnnealingLR(optimizer, self._epochs * steps_per_epoch)

    def _new_weighting(self, run: Run) -> Weighting:
        options = WeightingOptions(
            weigher=self._weigher,
            context_layers=self._context_layers,
            task=self._task,
            epochs=self._epochs,
            checkpoint=self._location,
            scorer=self._scorer,
            new_optimizer=self._new_optimizer,
        )
        return WEIGHTINGS[self._weighting](run, options)

    def _choose_seed(self, saved: Checkpoint | None, ranks: Ranks) -> int:
        """The checkpoint's seed, or else rank 0's."""
        own = torch.randint(2**62, ()) if self._random_state is None else self._random_state
        return saved["seed"] if saved else ranks.from_first(int(own))

    def _settings(
        self,
        optimizer_settings: dict[str, object],
        schedule: Schedule,
        batches: Batches,
        fixed_weights: Tensor | None,
        validates: bool,
    ) -> Settings:
        return {
            "optimizer": optimizer_settings,
            "sample_weight": None if fixed_weights is None else checksum(fixed_weights),
            "task": self._task,
            "loss": describe_loss(self._loss),
            "batch_size": batches.batch_size,
            "weighting": self._weighting,
            "epochs": self._epochs,
            "data": {"rows": batches.n_rows, "batches": batches.count},
            "parameters": {name: list(p.shape) for name, p in self.model.named_parameters()},
            "scheduler": describe_options(schedule.scheduler, schedule.scheduler.state_dict()),
            "scheduler_interval": self._interval,
            "weigher": describe_options(self._weigher, getattr(self._weigher, "__dict__", {})),
            "context_layers": self._context_layers and list(self._context_layers),
            "validation": self._monitor if validates else None,
        }

    def _train(
        self,
        run: Run,
        weighting: Weighting,
        schedule: Schedule,
        settings: Settings,
        validate: Callable[[], Record],
    ) -> None:
        ranks, epochs_done, batches_per_epoch = run.ranks, len(run.history), run.batches.count

        def after_step(record: Record) -> None:
            schedule.step("batch", record)
            run.steps += 1
            self.weigher_ = weighting.weigher  # the default one is made in the first step
            bar.update()

        self._set_attributes(run, weighting)
        with progress_bar(
            self._verbose if ranks.is_first else False,
            total=batches_per_epoch and batches_per_epoch * self._epochs,
            initial=(batches_per_epoch or 0) * epochs_done,
            unit=" batches",
        ) as bar:
            for epoch in range(epochs_done, self._epochs):
                best = run.best_epoch
                if self._patience and best is not None and epoch - best > self._patience:
                    break
                bar.set_description_str(f"Epoch {epoch + 1}/{self._epochs}", refresh=False)
                with run.seeded(epoch):
                    weighting.start_epoch()
                    record = run.train_epoch(epoch, schedule.optimizer, weighting, after_step)
                    with ranks.failing_together():
                        validation_error = validate()
                    record |= ranks.from_first(validation_error)
                schedule.step("epoch", record)
                run.record_epoch(record)
                bar.set_postfix(record, refresh=False)
                self._set_attributes(run, weighting)
                if self._location:
                    _save(self._location, run, weighting, schedule, settings)
                if self._callback and ranks.any(bool(self._callback(self))):
                    break

    def _set_attributes(self, run: Run, weighting: Weighting) -> None:
        self.history_, self.best_epoch_ = run.history, run.best_epoch
        self.weigher_ = weighting.weigher
        self.weights_, self.offsets_ = weighting.weights, weighting.offsets


def _with_mean_one(sample_weight: ArrayLike, batches: Batches) -> Tensor:
    values, largest = check_weights(sample_weight, batches.n_rows or 0, "sample_weight")
    scaled = values / largest  # so that their sum cannot overflow
    return torch.tensor(scaled / scaled.mean(), dtype=torch.float32)


def _among_drawn(weights: Tensor, batches: Batches) -> Tensor:
    """With a mean of 1 over the rows that the sampler draws."""
    if (drawn := batches.draws > 0).all():
        return weights
    if not weights[drawn].any():
        raise ValueError("sample_weight is zero in every row that the sampler draws.")
    return weights / weights[drawn].mean()


def _save(
    path: str, run: Run, weighting: Weighting, schedule: Schedule, settings: Settings
) -> None:
    checkpoint: Checkpoint = {
        **run.state(),
        **schedule.state(),
        **weighting.state(),
        "settings": settings,
    }
    run.ranks.run_on_first(lambda: _checkpoint.save(path, checkpoint))
