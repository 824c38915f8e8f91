import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor, nn

from stablefit._data.comm import ALONE, Comm
from stablefit._utils.progress import progress_bar
from stablefit._utils.validation import check_choice, check_number, check_weights
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit.metrics import EnvironmentErrors, environment_errors
from stablefit.torch import _checkpoint, _ranks
from stablefit.torch._context import context_features
from stablefit.torch._data import Batch, Batches
from stablefit.torch._losses import LOSSES
from stablefit.torch._modes import evaluating, seeded
from stablefit.torch._ops import checked_device
from stablefit.torch._weigher import StableNetWeigher


class _Run(NamedTuple):
    comm: Comm
    network: nn.Module  # from inputs to (features, scores)
    batches: Batches
    fixed_weights: Tensor | None


class StableNetTrainer:
    """Trains a backbone and a head on a loss whose rows are reweighted.

    Parameters
    ----------
    backbone, head : Module
        Inputs to features of shape (batch, n_features), and those to scores. Trained in place.
    task : {"classification", "regression"}, default="classification"
    weighting : {"batch", "global", "context", "none"}, default="batch"
        Decorrelate the features of each batch, as the paper does; decorrelate those of all rows
        before each epoch; balance the contexts of the classes; or train without weights.
    weigher : optional
        A `StableNetWeigher` for "batch" and "global", or a `ConfounderBalancer` for "context".
    context_layers : sequence of str, optional
        For "context": the backbone's modules whose outputs, averaged over space, describe the
        context. By default, the last one at its first reduced spatial size.
    epochs : int, default=20
    batch_size : int, default=128
        For a Dataset. A DataLoader keeps its own.
    lr, weight_decay : float, default=1e-3 and 0.01
        For the default optimizer, AdamW.
    optimizer : callable, optional
        From the parameters to an optimizer.
    scheduler : callable, optional
        From the optimizer to a scheduler, which steps after each epoch. Cosine decay by default.
    loss : callable, optional
        From (scores, targets) to one loss for each row. Cross-entropy or squared error by default.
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
        For each epoch, the mean weighted ``loss`` and the mean ``ess`` of its batches.
    weigher_ : StableNetWeigher, ConfounderBalancer or None
    weights_ : Tensor of shape (n_rows,) or None
        The latest weights of the rows, for "global" and "context".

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
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        device: str | torch.device | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: int | None = None,
        sync: Any = True,
        verbose: bool | None = None,
    ) -> None:
        _ranks.check_sync(sync)
        check_choice(task, "task", LOSSES)
        check_choice(weighting, "weighting", ["batch", "global", "context", "none"])
        check_number(epochs, "epochs", 1, integer=True)
        check_number(batch_size, "batch_size", 1, integer=True)
        check_number(lr, "lr", 0)
        check_number(weight_decay, "weight_decay", 0)
        if random_state is not None:
            check_number(random_state, "random_state", 0, 2**63 - 1, integer=True)
        kind = ConfounderBalancer if weighting == "context" else StableNetWeigher
        if weigher is not None and weighting != "none" and not isinstance(weigher, kind):
            raise ValueError(f"With weighting={weighting!r}, weigher must be a {kind.__name__}.")
        for name, factory in [("optimizer", optimizer), ("scheduler", scheduler)]:
            if factory is not None and not callable(factory):
                raise ValueError(
                    f"{name} must be a function that makes the {name}, such as a lambda."
                )
        self.model = nn.Sequential(_ranks.unwrapped(backbone), _ranks.unwrapped(head))
        if device is not None:
            self.model.to(checked_device(device))
        self._task, self._weighting, self._weigher = task, weighting, weigher
        self._context_layers, self._epochs, self._batch_size = (
            context_layers,
            int(epochs),
            int(batch_size),
        )
        self._optimizer = optimizer or (
            lambda p: torch.optim.AdamW(p, float(lr), weight_decay=float(weight_decay))
        )
        self._scheduler = scheduler or (
            lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, int(epochs))
        )
        self._loss = loss or LOSSES[task]
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._random_state, self._sync, self._verbose = random_state, sync, verbose

    def fit(self, data: Any, *, sample_weight: Any = None, resume: bool = False) -> Self:
        """Train.

        Parameters
        ----------
        data : Dataset or DataLoader
            Of (input, target) pairs. Further items are ignored.
        sample_weight : array of shape (n_rows,), optional
            Fixed weights for the data set's rows, which multiply the learned ones.
        resume : bool, default=False
            Go on from the checkpoint if there is one. The result is that of an unbroken run.

        Returns
        -------
        self
        """
        comm = _ranks.synced(self._sync)
        batches = self._batches(data, comm)
        if batches.n_rows is None and (
            sample_weight is not None or self._weighting in ("global", "context")
        ):
            raise ValueError(
                'sample_weight and the "global" and "context" weightings need rows that can be '
                "indexed, not an IterableDataset or a loader without batching."
            )
        fixed_weights = None
        if sample_weight is not None:
            values, largest = check_weights(sample_weight, batches.n_rows or 0, "sample_weight")
            fixed_weights = torch.tensor(
                values / largest / (values / largest).mean(), dtype=torch.float32
            )
        run = _Run(comm, _ranks.for_training(self.model, self._sync), batches, fixed_weights)
        optimizer = self._optimizer(self.model.parameters())
        first_group = optimizer.param_groups[0]
        settings = {
            "optimizer": {
                "type": type(optimizer).__name__,
                **{key: float(first_group.get(key) or 0) for key in ("lr", "weight_decay")},
            },
            "sample_weight": None
            if fixed_weights is None
            else f"{zlib.crc32(fixed_weights.numpy().tobytes()):08x}",
            "task": self._task,
            "weighting": self._weighting,
            "epochs": self._epochs,
            "data": {"rows": batches.n_rows, "batches": batches.count},
            "parameters": {name: list(p.shape) for name, p in self.model.named_parameters()},
        }
        with comm.together():
            saved = (
                _checkpoint.resume(self._checkpoint, resume, settings) if comm.rank == 0 else None
            )
        saved = comm.share(saved)
        drawn = int(torch.randint(2**62, ())) if self._random_state is None else self._random_state
        self._seed = saved["seed"] if saved else comm.share(int(drawn))
        self.history_: list[dict[str, float]] = []
        self.weights_: Tensor | None = None
        self.weigher_: Any = self._weigher if self._weighting in ("batch", "global") else None
        if self._weighting == "context" and not saved:
            self._balance_contexts(run)
        scheduler: Any = self._scheduler(optimizer)
        parts = {"model": self.model, "optimizer": optimizer, "scheduler": scheduler}
        if saved:
            self._restore(saved, parts, run)

        done, count = len(self.history_), batches.count
        with progress_bar(
            self._verbose if comm.rank == 0 else False,
            total=count and count * self._epochs,
            initial=(count or 0) * done,
            unit=" batches",
        ) as bar:
            for epoch in range(done, self._epochs):
                bar.set_description_str(f"Epoch {epoch + 1}/{self._epochs}", refresh=False)
                with seeded(self._device, self._seed, epoch, comm.rank):
                    if self._weighting == "global":
                        features = self._collect(
                            batches.in_order(), lambda b: self.model[0](b.inputs)
                        )
                        self.weights_ = _ranks.joined(comm, self._weigh(features))
                    record = self._train(run, epoch, optimizer, bar.update)
                plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
                scheduler.step(*([record["loss"]] if plateau else []))
                self.history_.append(record)
                bar.set_postfix(record, refresh=False)
                if self._checkpoint:
                    state = self._state(settings, parts, run)
                    with comm.together():
                        if comm.rank == 0:
                            _checkpoint.save(self._checkpoint, state)
        return self

    def predict(self, data: Any) -> Tensor:
        """Classes or values, on the CPU, in the order of the Dataset or of the DataLoader."""
        return self._collect(self._batches(data).as_given(), self._predict)

    def evaluate(self, data: Any, *, metric: Any = None) -> EnvironmentErrors:
        """The error in each environment.

        Parameters
        ----------
        data : mapping, Dataset or DataLoader
            A mapping from each environment's name to its data, or data of (input, target,
            environment) triples. Pairs count as one environment, "all".
        metric : str or callable, optional
            As for `metrics.environment_errors`. The error rate or the RMSE by default.
        """
        targets, predictions, labels = [], [], []
        with evaluating(self.model), torch.no_grad():
            for name, part in data.items() if isinstance(data, Mapping) else [(None, data)]:
                for batch in self._batches(part).as_given():
                    predictions.append(self._predict(batch).cpu())
                    targets.append(batch.targets.cpu().reshape(predictions[-1].shape))
                    own = "all" if batch.environments is None else batch.environments
                    labels.append(np.broadcast_to(own if name is None else name, len(targets[-1])))
        default = "error_rate" if self._task == "classification" else "rmse"
        return environment_errors(
            torch.cat(targets),
            torch.cat(predictions),
            np.concatenate(labels),
            metric=metric or default,
        )

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    def _batches(self, data: Any, comm: Comm = ALONE) -> Batches:
        return Batches(data, self._batch_size, next(self.model.parameters(), torch.empty(0)), comm)

    def _predict(self, batch: Batch) -> Tensor:
        scores = self.model(batch.inputs)
        if not scores.isfinite().all():
            raise ValueError("The model's scores are not finite. Look for NaN in the inputs.")
        scores = scores.reshape(len(scores), -1)
        if self._task == "regression":
            return scores.squeeze(1).to(torch.promote_types(scores.dtype, torch.float32))
        return scores.argmax(dim=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).long()

    def _collect(self, batches: Iterable[Batch], function: Callable[[Batch], Tensor]) -> Tensor:
        with evaluating(self.model), torch.no_grad():
            return torch.cat([function(batch).cpu() for batch in batches])

    def _default_weigher(self, n_features: int) -> StableNetWeigher:
        memory = "average" if self._weighting == "batch" else "none"
        return StableNetWeigher(
            n_features, memory=memory, random_state=self._seed, device=self._device, sync=self._sync
        )

    def _weigh(self, features: Tensor) -> Tensor:
        features = features.flatten(1)
        if self.weigher_ is None:
            self.weigher_ = self._default_weigher(features.shape[1])
        return self.weigher_.train()(features)

    def _losses(self, scores: Tensor, batch: Batch, count: int) -> Tensor:
        losses = self._loss(scores, batch.targets)
        if losses.shape != (count,):
            raise ValueError('loss must return one value for each row: use reduction="none".')
        if not losses.isfinite().all():
            bad = int(losses.isfinite().int().argmin())
            row = "" if batch.rows is None else f", on a batch with row {int(batch.rows[bad])}"
            raise ValueError(
                f"The loss is not finite in epoch {len(self.history_) + 1}{row}. "
                "Look for NaN in the data, or lower the learning rate."
            )
        return losses

    def _train(
        self, run: _Run, epoch: int, optimizer: Any, tick: Callable[[], Any]
    ) -> dict[str, float]:
        run.network.train()
        records = []
        for batch in run.batches.epoch(epoch, self._seed):
            features, scores = run.network(batch.inputs)
            with run.comm.together():
                losses = self._losses(scores, batch, len(features))
            weights = (
                self._weigh(features) if self._weighting == "batch" else torch.ones_like(losses)
            )
            for fixed, offset in [(run.fixed_weights, 0), (self.weights_, run.batches.offset)]:
                if fixed is not None:
                    weights = weights * fixed[offset:][batch.rows].to(weights)
            loss = (weights * losses).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ess = weights.mean().square() / weights.square().mean()
            records.append((loss.item(), ess.nan_to_num(0).item()))
            tick()
        if not records:
            raise ValueError("data gave no batch to train on.")
        _ranks.share_buffers(run.comm, self.model)
        means = np.mean(run.comm.gather(np.mean(records, axis=0)), axis=0)
        return dict(zip(("loss", "ess"), means.tolist(), strict=True))

    def _balance_contexts(self, run: _Run) -> None:
        """Train for one epoch, balance the early layers against the target, and undo the epoch."""
        initial, targets = deepcopy(self.model.state_dict()), []

        def describe(batch: Batch) -> Tensor:
            targets.append(batch.targets.cpu().reshape(len(batch.targets), -1).squeeze(1))
            return context_features(self.model[0], batch.inputs, self._context_layers)

        try:
            with seeded(self._device, self._seed, self._epochs, run.comm.rank):
                optimizer = self._optimizer(self.model.parameters())
                self._train(run, 0, optimizer, lambda: None)
                contexts = self._collect(run.batches.in_order(), describe)
        finally:
            self.model.load_state_dict(initial)
        kind = "classes" if self._task == "classification" else "continuous"
        default = ConfounderBalancer(treatment=kind, min_ess=0.1, min_weight=0.03, tol=1e-3)
        self.weigher_ = default if self._weigher is None else clone(self._weigher)
        fixed_weights = None if run.fixed_weights is None else run.fixed_weights[run.batches.own]
        self.weigher_._fit(contexts.numpy(), torch.cat(targets).numpy(), fixed_weights, run.comm)
        self.weights_ = _ranks.joined(run.comm, torch.from_numpy(self.weigher_.weights_).float())

    def _state(self, settings: dict[str, Any], parts: dict[str, Any], run: _Run) -> dict[str, Any]:
        states = run.comm.gather([generator.get_state() for generator in run.batches.generators])
        return {name: part.state_dict() for name, part in parts.items()} | {
            "settings": settings,
            "seed": self._seed,
            "history": self.history_,
            "weights": self.weights_,
            "weigher": self.weigher_.state_dict() if isinstance(self.weigher_, nn.Module) else None,
            "generators": [state for rank in states for state in rank],
        }

    def _restore(self, saved: dict[str, Any], parts: dict[str, Any], run: _Run) -> None:
        if saved["weigher"] is not None:
            if self.weigher_ is None:
                self.weigher_ = self._default_weigher(saved["weigher"]["memory_features"].shape[1])
            self.weigher_.load_state_dict(saved["weigher"])
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        generators = run.batches.generators
        states = saved["generators"][run.comm.rank * len(generators) :]
        for generator, state in zip(generators, states, strict=False):
            generator.set_state(state)
        self.history_, self.weights_ = saved["history"], saved["weights"]
