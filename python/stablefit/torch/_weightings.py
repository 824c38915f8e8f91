"""The trainer's `weighting` option: one small class for each choice.

The training loop knows only the interface of `Weighting`. To add a choice, subclass it, override
the steps that differ from plain training, and name the class in `WEIGHTINGS`.
"""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import torch
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional

from stablefit._utils import urls
from stablefit._utils.warning_classes import BalanceWarning
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.offsets import ContextOffsets
from stablefit.torch._checkpoint import WeightingState
from stablefit.torch._context import Layers, channel_means, channel_moments
from stablefit.torch._data import Batch
from stablefit.torch._preparation import describe_contexts, fill_cache
from stablefit.torch._run import BEFORE_TRAINING, Run
from stablefit.torch._scoring import Scorer
from stablefit.torch._weigher import StableNetWeigher

TrainerWeigher: TypeAlias = StableNetWeigher | ConfounderBalancer | ContextOffsets


@dataclass(frozen=True, kw_only=True)
class WeightingOptions:
    """What a weighting may need of the trainer's options."""

    weigher: TrainerWeigher | None  # the user's, which is of the weighting's `weigher_type`
    context_layers: Layers
    task: str
    epochs: int
    checkpoint: str | None
    scorer: Scorer
    new_optimizer: Callable[[], torch.optim.Optimizer]


class Weighting:
    """How one run reweights its loss. This base class is plain training, ``weighting="none"``.

    The trainer calls `prepare`, or `restore` if it resumes. Then it calls `start_epoch` before
    each epoch, `adjust_scores` and `weigh_batch` in each step, and `state` for each checkpoint.
    """

    weigher_type: ClassVar[type] = object
    needs_row_numbers: ClassVar[bool] = False  # which a stream does not have
    needs_classes: ClassVar[bool] = False

    # The trainer's `weigher_`, `weights_` and `offsets_`. The tensors cover all ranks' rows.
    weigher: TrainerWeigher | None = None
    weights: Tensor | None = None
    offsets: Tensor | None = None

    def __init__(self, run: Run, options: WeightingOptions) -> None:
        self.run, self.options = run, options

    def prepare(self) -> None:
        """Learn what the first epoch needs, and fill the run's cache of features."""
        with self.run.seeded(BEFORE_TRAINING):
            fill_cache(self.run)

    def start_epoch(self) -> None:
        """Bring the weights up to date with the model."""

    def adjust_scores(self, scores: Tensor, batch: Batch) -> Tensor:
        """The scores that the loss is given."""
        return scores

    def weigh_batch(self, batch: Batch, features: Tensor, losses: Tensor) -> Tensor:
        """A weight for each of the batch's losses: by default from `weights`, or else 1."""
        if self.weights is None:
            return torch.ones_like(losses)
        return self._rows_of(self.weights, batch).to(losses)

    def state(self) -> WeightingState:
        return {"weigher": None, "weights": self.weights, "offsets": self.offsets}

    def restore(self, saved: WeightingState) -> None:
        self.weights, self.offsets = saved["weights"], saved["offsets"]

    def _own_base_weights(self) -> Tensor:
        """What each of this rank's own rows counts for already, by the sampler and the user."""
        run = self.run
        weights = run.batches.draws * (1 if run.sample_weight is None else run.sample_weight)
        return weights[run.batches.own_rows]

    def _set_weights(self, drawn: Tensor, weights: Tensor) -> None:
        """From weights for the flagged own rows. The others get 1, should they ever be drawn."""
        own = torch.ones(len(drawn), dtype=weights.dtype).masked_scatter(drawn, weights)
        self.weights = self.run.ranks.join_rows(own)

    def _rows_of(self, values: Tensor, batch: Batch) -> Tensor:
        """From values for all ranks' rows, those of the batch."""
        return values[self.run.batches.first_row :][batch.rows]


class _FeatureDecorrelation(Weighting):
    """The weights of a StableNetWeigher on the backbone's features."""

    weigher_type = StableNetWeigher
    default_memory: ClassVar[str]
    weigher: StableNetWeigher | None

    def __init__(self, run: Run, options: WeightingOptions) -> None:
        super().__init__(run, options)
        if isinstance(options.weigher, StableNetWeigher):
            self.weigher = options.weigher

    def state(self) -> WeightingState:
        state = super().state()
        state["weigher"] = None if self.weigher is None else self.weigher.state_dict()
        return state

    def restore(self, saved: WeightingState) -> None:
        super().restore(saved)
        if (state := saved["weigher"]) is not None:
            weigher = self._weigher_for(n_features=state["memory_features"].shape[1])
            if weigher.memory_features.shape != state["memory_features"].shape:
                path = urls.shown(self.options.checkpoint or "")
                raise ValueError(f"{path} was made with another weigher's memory.")
            weigher.load_state_dict(state)

    def _decorrelating_weights(self, features: Tensor) -> Tensor:
        features = features.flatten(1)
        return self._weigher_for(n_features=features.shape[1]).train()(features)

    def _weigher_for(self, n_features: int) -> StableNetWeigher:
        """The default weigher is made on first use, when the number of features is known."""
        if self.weigher is None:
            self.weigher = StableNetWeigher(
                n_features,
                memory=self.default_memory,
                random_state=self.run.seed,
                device=self.run.device,
                sync=self.run.ranks.sync,
            )
        return self.weigher


class BatchWeighting(_FeatureDecorrelation):
    """Decorrelates the features of each batch, as the StableNet paper does."""

    default_memory = "average"

    def weigh_batch(self, batch: Batch, features: Tensor, losses: Tensor) -> Tensor:
        return self._decorrelating_weights(features)


class GlobalWeighting(_FeatureDecorrelation):
    """Decorrelates the features of all rows at once, before each epoch."""

    needs_row_numbers = True
    default_memory = "none"

    def start_epoch(self) -> None:
        run = self.run
        outputs = self.options.scorer.outputs(run.batches.in_order(), run.uncached_layers)
        features = torch.cat([output.cpu() for _, output in outputs])
        drawn = run.batches.draws[run.batches.own_rows] > 0
        self._set_weights(drawn, self._decorrelating_weights(features[drawn]))


class ContextWeighting(Weighting):
    """Balances the early layers' channel means against the target, once, after a pilot epoch."""

    weigher_type = ConfounderBalancer
    needs_row_numbers = True

    def prepare(self) -> None:
        run = self.run
        # Without a cache the pilot is seeded as the epoch after the last. With one it shares the
        # seed that a resumed run fills the cache under, so that both draw the same augmentation.
        epoch = self.options.epochs if run.cached_layers is None else BEFORE_TRAINING
        with run.seeded(epoch):
            contexts, y = self._contexts_after_pilot_epoch()
            balancer = self._new_balancer()
            drawn = run.batches.draws[run.batches.own_rows] > 0
            base = self._own_base_weights()[drawn]
            sample_weight = base if run.ranks.any(bool((base != 1).any())) else None
            # Channels are never fully balanced, and need not be.
            with warnings.catch_warnings(action="ignore", category=BalanceWarning):
                rows = contexts[drawn].numpy(), y[drawn].numpy()
                run.ranks.fit_weigher(balancer, *rows, sample_weight)
        self.weigher = balancer
        self._set_weights(drawn, torch.from_numpy(balancer.weights_).float())

    def _contexts_after_pilot_epoch(self) -> tuple[Tensor, Tensor]:
        """Train plainly for one epoch, describe each row, and put the model back as it was."""
        run, options = self.run, self.options
        optimizer = options.new_optimizer()
        fill_cache(run)
        initial_state = deepcopy(run.model.state_dict())
        try:
            run.train_epoch(0, optimizer, Weighting(run, options))
            layers = options.context_layers
            return describe_contexts(run, channel_means, layers, also_fill_cache=False)
        finally:
            run.model.load_state_dict(initial_state)

    def _new_balancer(self) -> ConfounderBalancer:
        if self.options.weigher is not None:
            return clone(self.options.weigher)
        treatment = "classes" if self.options.task == "classification" else "continuous"
        return ConfounderBalancer(treatment=treatment, min_ess=0.1, min_weight=0.03, tol=1e-3)


class OffsetWeighting(Weighting):
    """Adds to each row's logits the log frequencies of the classes among rows of similar style."""

    weigher_type = ContextOffsets
    needs_row_numbers = True
    needs_classes = True

    def prepare(self) -> None:
        run, layers = self.run, self.options.context_layers
        with run.seeded(BEFORE_TRAINING):
            style, y = describe_contexts(run, channel_moments, layers, also_fill_cache=True)
            drawn = run.batches.draws[run.batches.own_rows] > 0
            y[~drawn] = y[drawn][0]  # such a row may have no valid label
            weights = self._own_base_weights()
            style, y, weights = map(run.ranks.join_rows, (style, y, weights))
            fitted = run.ranks.run_on_first(lambda: self._fit_offsets(style, y, weights))
        self.weigher = fitted
        # A column for each class up to the largest, with zeros for any that does not occur.
        classes = torch.from_numpy(fitted.classes_).long()
        self.offsets = torch.zeros(len(fitted.offsets_), int(classes[-1]) + 1)
        self.offsets[:, classes] = torch.from_numpy(fitted.offsets_).float()

    def adjust_scores(self, scores: Tensor, batch: Batch) -> Tensor:
        assert self.offsets is not None
        offsets, n_logits = self._rows_of(self.offsets, batch).to(scores), scores[0].numel()
        if n_logits == 1:  # the log odds of two classes
            offsets = offsets[:, -1:] - offsets[:, :1]
        offsets = functional.pad(offsets, (0, n_logits - offsets.shape[1]))
        return scores + offsets.reshape(scores.shape)

    def _fit_offsets(self, style: Tensor, y: Tensor, weights: Tensor) -> ContextOffsets:
        given = self.options.weigher
        offsets = ContextOffsets() if given is None else clone(given)
        offsets.fit(style.numpy(), y.numpy(), sample_weight=weights.numpy())
        if offsets.classes_[0] < 0:
            raise ValueError(f"Each target must be a class from 0 up; got {offsets.classes_[0]}.")
        return offsets


WEIGHTINGS: dict[str, type[Weighting]] = {
    "batch": BatchWeighting,
    "global": GlobalWeighting,
    "context": ContextWeighting,
    "offsets": OffsetWeighting,
    "none": Weighting,
}
