from inspect import signature
from typing import NamedTuple, Self, overload

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from stablefit._backend.cuda import select
from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.step import Later, Limits, Memory, Status, on_cpu
from stablefit._utils.types import Array
from stablefit._utils.validation import (
    check_choice,
    check_finite,
    check_number,
    check_weight_limits,
)
from stablefit.torch import _authors
from stablefit.torch._arguments import check_tensor, checked_device
from stablefit.torch._ranks import Sync, check_sync, synced

_MAX_VALUES = 1 << 29
_MAX_SIDE = 16_384
_NOT_FOR_AUTHORS = (
    "n_frequencies",
    "frequency_scale",
    "memory",
    "min_ess",
    "min_weight",
    "max_weight",
    "max_iter",
)


class _Diagnostic:
    """A figure of the last batch. Reading it waits for the GPU to finish that batch."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, weigher: None, owner: type) -> Self: ...

    @overload
    def __get__(self, weigher: "StableNetWeigher", owner: type) -> float: ...

    def __get__(self, weigher: "StableNetWeigher | None", owner: type) -> Self | float:
        if weigher is None:
            return self
        weigher._collect_statuses(wait=True)
        return vars(weigher)[self._name]

    def __set__(self, weigher: "StableNetWeigher", value: float) -> None:
        vars(weigher)[self._name] = value


class _HostCounters(NamedTuple):
    """The host's copy of the `seed` and `steps` buffers, which seed each batch's Fourier features.

    Reading the buffers themselves would wait for the GPU.
    """

    seed: int
    steps: int
    buffer_versions: list[tuple[int, int]] | None  # when they were read. None if torch keeps none

    def generator(self) -> np.random.Generator:
        return np.random.default_rng((self.seed, self.steps))


class StableNetWeigher(nn.Module):
    """Weights for a batch, under which its features are closer to independent.

    ::

        features = backbone(x)
        losses = cross_entropy(head(features), y, reduction="none")
        (weigher(features) * losses).mean().backward()

    Each call draws new Fourier features, and weighs the batch together with a memory of earlier
    ones. In eval mode the call changes no state. The whole state is in ``state_dict``.

    A batch with NaN or infinity changes nothing, and raises an error. On a GPU the call does not
    wait to find out: it gives weights of 1, and the error comes from a later call or attribute.

    Parameters
    ----------
    n_features : int
    procedure : {"projected", "authors"}, default="projected"
        "authors" follows the code that StableNet's authors released, at its defaults, for use as a
        baseline. Its weights are much milder. It solves on the CPU, and of the options from here to
        `max_iter` it takes only `memory_size` and `momentum`.
    n_frequencies : int, default=5
        Fourier features for each input feature.
    frequency_scale : float, default=0.5
        The standard deviation of the frequencies. Inputs are standardised first. Higher values see
        finer dependence, and need larger batches to tell it from noise.
    memory : {"average", "queue", "none"}, default="average"
        The paper's moving average of past rows and weights, or the latest rows themselves.
    memory_size : int, default=128
        In rows. It need not match the batch size.
    momentum : float, default=0.9
        The share of the moving average that each update keeps.
    min_ess : float, default=0.3
        The floor on a batch's effective sample size, as a fraction. 1 gives uniform weights.
    min_weight : float, default=0.01
    max_weight : float, optional
    max_iter : int, default=30
        Steps of the solver for each batch. The limits hold after any number.
    random_state : int, optional
        By default a seed is drawn from torch's generator.
    device : str or torch.device, optional
        Where the memory lives. A batch is solved on its own device, so the two should match.
    sync : bool or ProcessGroup, default=True
        Under torch.distributed and in training mode, solve all ranks' batches as one. Every rank
        must then make the call, and the weights have mean 1 over all of them.

    Attributes
    ----------
    ess_ : float
        The last batch's effective sample size, as a fraction.
    dependence_before_, dependence_ : float
        The last batch's dependence, without and with its weights: the mean square of the
        standardised Fourier features' means and of their mean products between different input
        features, over the batch and the memory.

    References
    ----------
    Zhang, Cui, Xu, Zhou, He and Shen. Deep Stable Learning for Out-Of-Distribution Generalization.
    CVPR, 2021.

    Examples
    --------
    >>> weigher = sf.torch.StableNetWeigher(16, random_state=0)
    >>> weights = weigher(torch.randn(128, 16))
    >>> weights.shape, round(weights.mean().item(), 3)
    (torch.Size([128]), 1.0)
    >>> weigher.dependence_ < weigher.dependence_before_
    True
    """

    memory_features: Tensor
    memory_weights: Tensor
    memory_variance: Tensor
    seed: Tensor
    steps: Tensor
    ess_, dependence_before_, dependence_ = _Diagnostic(), _Diagnostic(), _Diagnostic()
    _pending_statuses: tuple[Later, ...] = ()  # of batches that the GPU may still be solving
    _host_counters: _HostCounters | None = None
    procedure = "projected"  # for pickles from before this option

    def __init__(
        self,
        n_features: int,
        *,
        procedure: str = "projected",
        n_frequencies: int = 5,
        frequency_scale: float = 0.5,
        memory: str = "average",
        memory_size: int = 128,
        momentum: float = 0.9,
        min_ess: float = 0.3,
        min_weight: float = 0.01,
        max_weight: float | None = None,
        max_iter: int = 30,
        random_state: int | None = None,
        device: str | torch.device | None = None,
        sync: Sync = True,
    ) -> None:
        super().__init__()
        check_sync(sync)
        check_number(n_features, "n_features", 1, _MAX_SIDE, integer=True)
        check_number(n_frequencies, "n_frequencies", 1, 256, integer=True)
        check_number(frequency_scale, "frequency_scale", 0.001, 1000)
        check_choice(memory, "memory", ["average", "queue", "none"])
        check_number(memory_size, "memory_size", 0, _MAX_SIDE, integer=True)
        check_number(momentum, "momentum", 0, 1)
        check_weight_limits(min_ess, min_weight, max_weight)
        check_number(max_iter, "max_iter", 1, 10**6, integer=True)
        check_choice(procedure, "procedure", ["projected", "authors"])
        if random_state is None:
            random_state = int(torch.randint(2**62, (), device="cpu"))
        check_number(random_state, "random_state", 0, 2**63 - 1, integer=True)
        self.n_features, self.n_frequencies = n_features, n_frequencies
        self.frequency_scale, self.max_iter = frequency_scale, max_iter
        self.memory, self.momentum, self.sync = memory, momentum, sync
        self.min_ess, self.min_weight, self.max_weight = min_ess, min_weight, max_weight
        self.ess_, self.dependence_before_, self.dependence_ = 1.0, 0.0, 0.0
        self.procedure = procedure
        if procedure == "authors":
            self._check_unused_options()

        size = 0 if memory == "none" else memory_size
        self.register_buffer("memory_features", torch.zeros(size, n_features))
        self.register_buffer("memory_weights", torch.full((size,), float(procedure == "authors")))
        self.register_buffer("memory_variance", torch.zeros(size))
        self.register_buffer("seed", torch.tensor(random_state))
        self.register_buffer("steps", torch.tensor(0))
        if device is not None:
            self.to(checked_device(device))

    @torch.compiler.disable
    def forward(self, features: Tensor) -> Tensor:
        """From (batch, n_features), detached weights of shape (batch,) and mean 1.

        They are on the features' device, in float64 for float64 and otherwise in float32.
        """
        if self.training and ModuleTracker().is_bw:
            raise RuntimeError(
                "StableNetWeigher was run again during the backward pass, as "
                "torch.utils.checkpoint does. Its memory has moved on, so the gradients would "
                "belong to other weights. Call it outside the checkpointed function."
            )
        ranks = synced(self.training and self.sync)
        with ranks.failing_together():
            own_rows = self._checked(features)
            # Ranks exchange their rows through the host, so they wait for the GPU in any case.
            kernels = self._kernels_for(own_rows) if ranks.size == 1 else None
            if kernels is None:
                self._check_values(own_rows)
        if kernels is not None:
            return self._weigh_without_waiting(kernels, own_rows)
        batch, own_place = ranks.join_rows(own_rows), ranks.place_of(len(own_rows))
        self._check_size(len(batch))
        solved, status = ranks.from_first(self._solve(batch) if ranks.is_first else None)
        self._collect_statuses(wait=True)
        self._set_diagnostics(status)
        if self.procedure == "authors":
            if self.training:
                _authors.remember(self._memory, batch, solved)
            return _authors.weights_of(solved).to(batch)[own_place]
        weights = solved.to(batch.dtype).to(batch.device)
        if self.training:
            self._memory.remember(batch, weights)
        return weights[own_place]

    def __getstate__(self) -> dict[str, object]:
        self._collect_statuses(wait=True)
        return super().__getstate__() | {"_host_counters": None}

    def _check_unused_options(self) -> None:
        defaults = signature(StableNetWeigher).parameters
        for name in _NOT_FOR_AUTHORS:
            if vars(self)[name] != defaults[name].default:
                raise ValueError(f'procedure="authors" does not take {name}. Leave it out.')

    @property
    def _memory(self) -> Memory:
        slots = self.memory_features, self.memory_weights, self.memory_variance
        return Memory(*slots, self.steps, self.memory == "queue", self.momentum)

    def _kernels_for(self, batch: Tensor) -> Kernels | None:
        """The CUDA kernels, if they can solve this batch."""
        if self.procedure == "authors":
            return None
        if not (select.handles(batch) and Kernels.weighs(batch, self._memory)):
            return None
        with select.primitives(batch.device) as ops:
            return ops if isinstance(ops, Kernels) else None

    def _counters(self, batch: Tensor) -> _HostCounters:
        """For a batch on the GPU, the buffers are read only if other code may have changed them."""
        buffers, versions = (self.seed, self.steps), None
        if not any(buffer.is_inference() for buffer in buffers):
            versions = [(buffer.data_ptr(), buffer._version) for buffer in buffers]
        counters = self._host_counters
        if (
            counters is None
            or versions is None
            or versions != counters.buffer_versions
            or not select.handles(batch)
        ):
            counters = _HostCounters(int(self.seed), int(self.steps), versions)
            self._host_counters = counters
        return counters

    def _solver_arguments(
        self, batch: Tensor, counters: _HostCounters
    ) -> tuple[Tensor, Memory, Array, Limits, int]:
        generator = counters.generator()
        shape = self.n_features, self.n_frequencies
        frequencies = self.frequency_scale * generator.standard_normal(shape)
        phases = generator.uniform(0, 2 * np.pi, shape)
        limits = check_weight_limits(self.min_ess, self.min_weight, self.max_weight)
        return batch, self._memory, np.stack([frequencies, phases]), limits, self.max_iter

    def _solve(self, batch: Tensor) -> tuple[Tensor, Status]:
        """The weights, or for the authors their logits, on the CPU. The memory is left alone."""
        counters = self._counters(batch)
        if self.procedure == "authors":
            return _authors.solve(batch, self._memory, counters.generator())
        arguments = self._solver_arguments(batch, counters)
        if kernels := self._kernels_for(batch):
            weights, pending = kernels.weigh(*arguments, remember=False)
            return weights.cpu(), pending.wait()
        return on_cpu(*arguments)

    def _weigh_without_waiting(self, kernels: Kernels, batch: Tensor) -> Tensor:
        """Queue the solve and the memory's update on the GPU. The status is collected later."""
        if batch.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "StableNetWeigher cannot be captured in a CUDA graph, whose replays would all use "
                "the same Fourier features. Call it between graphs."
            )
        self._collect_statuses(wait=False)
        counters = self._counters(batch)
        arguments = self._solver_arguments(batch, counters)
        weights, pending = kernels.weigh(*arguments, remember=self.training)
        self._pending_statuses += (pending,)
        if self.training:  # the kernel adds 1 to the buffer
            self._host_counters = counters._replace(steps=counters.steps + 1)
        return weights

    def _collect_statuses(self, wait: bool) -> None:
        """Read the GPU's reports on earlier batches: all of them, or only those that are ready."""
        while self._pending_statuses and (wait or self._pending_statuses[0].has_arrived()):
            status = self._pending_statuses[0].wait()
            self._pending_statuses = self._pending_statuses[1:]
            if status.bad_row >= 0:
                self._host_counters = None  # the kernel did not count that batch as a step
                raise ValueError(
                    "In an earlier batch, which got weights of 1 and changed nothing, features "
                    f"contains {str(status.bad_value).replace('nan', 'NaN')} in column "
                    f"{status.bad_column:.0f}, row {status.bad_row:.0f}."
                )
            self._set_diagnostics(status)

    def _set_diagnostics(self, status: Status) -> None:
        self.ess_ = status.ess
        self.dependence_before_, self.dependence_ = status.before, status.after

    def extra_repr(self) -> str:
        options = (
            f"n_frequencies={self.n_frequencies}, memory={self.memory!r}, min_ess={self.min_ess}"
        )
        if self.procedure == "authors":
            options = "procedure='authors'"
        return (
            f"{self.n_features}, {options}; last ESS {self.ess_:.3f}, "
            f"dependence {self.dependence_before_:.3g} -> {self.dependence_:.3g}"
        )

    def _checked(self, features: Tensor) -> Tensor:
        """The features, detached and in float32 at least."""
        check_tensor(features, "features")
        if features.ndim != 2 or features.shape[1] != self.n_features or len(features) == 0:
            raise ValueError(
                f"features must have shape (batch, {self.n_features}), with at least one row; "
                f"got {tuple(features.shape)}. Pool or flatten feature maps first."
            )
        self._check_size(len(features))
        return features.detach().to(torch.promote_types(features.dtype, torch.float32))

    def _check_values(self, batch: Tensor) -> None:
        if not float(batch.abs().max()) <= (limit := self._memory.largest):
            check_finite(batch.numpy(force=True), name="features")
            raise ValueError(
                f"features has values beyond ±{limit:g}, which the memory cannot hold."
            )

    def _check_size(self, batch_size: int) -> None:
        rows, width = batch_size + len(self.memory_weights), self.n_features * self.n_frequencies
        if self.procedure == "authors" and rows > _MAX_SIDE:
            raise ValueError(f'procedure="authors" takes {_MAX_SIDE:,} rows at most; got {rows:,}.')
        if rows * width > _MAX_VALUES or min(rows, width) > _MAX_SIDE:
            raise ValueError(
                f"{rows:,} rows of {width:,} Fourier features are too many: the limits are "
                f"{_MAX_VALUES:,} values, and {_MAX_SIDE:,} on the shorter side. "
                "Lower n_frequencies or the batch size."
            )
