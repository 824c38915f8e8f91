"""What is timed: for each benchmark, its shapes, its data and its contenders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np

import stablefit as sf
from stablefit._bench import losses, peers, training
from stablefit._bench.peers import Call, Rows
from stablefit._utils.types import Array

OURS = "stablefit"


Prepare = Callable[[Rows, Rows], Call]
Adopt = Callable[[Callable[..., Rows], Rows, Rows], Call]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Prepare
    needs: str = "numpy"  # the module that must be installed
    wide_only: bool = False  # it runs only if there are at least as many columns as rows
    slow: bool = False  # it is slow to prepare, so it runs only with --compile
    only_on: str | None = None  # a type of device
    dtypes: tuple[str, ...] = ("float32", "float64", "bfloat16")
    tolerance: float | None = None  # if it rounds more than its dtype does
    is_guest: bool = False  # the user's

    @property
    def available(self) -> bool:
        return find_spec(self.needs) is not None


@dataclass(frozen=True)
class Benchmark:
    description: str
    shapes: list[tuple[int, int]]
    contenders: list[Contender]  # ours first
    flops: Callable[[int, int], float] | None = None
    passes: int = 1  # how often the rows must be read, for the share of the bandwidth
    same_result: bool = True  # whether the peers compute what we do
    estimate_within: float | None = None  # if ours only estimates it: how well, for the value alone
    adopt: Adopt | None = None  # makes a call of a user's function. None if it takes no --contender
    by_default: bool = True  # or only with --only
    in_torch: bool = False  # its rows are tensors, and it takes --device
    takes_bfloat16: bool = False


def make_data(n_rows: int, n_columns: int, dtype: str, order: str) -> tuple[Array, Array]:
    """Columns that are correlated through three common factors, and uneven weights."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    loadings = 0.7 * rng.standard_normal((3, n_columns), dtype=np.float32)
    X += rng.standard_normal((n_rows, 3), dtype=np.float32) @ loadings
    X = np.asfortranarray(X, dtype) if order == "F" else X.astype(dtype, copy=False)
    return X, rng.uniform(0.5, 1.5, n_rows).astype(dtype)


def _fourier(X: Array, w: Array) -> tuple[Array, ...]:
    rng, shape = np.random.default_rng(1), (X.shape[1], 5)
    spectrum = rng.standard_normal(shape), rng.uniform(0, 2 * np.pi, shape)
    return X, w, *(array.astype(X.dtype) for array in spectrum)


def _two_calls(X: Array, w: Array, frequencies: Array, phases: Array) -> tuple[float, Array]:
    groups = np.arange(phases.size) // phases.shape[1]
    features = sf.kernels.rff(X, frequencies, phases)
    return sf.kernels.decorrelation_loss_and_grad(features, w, groups=groups)


def _on_copies(
    arguments: Callable[[Array, Array], tuple[Array, ...]] = lambda X, w: (X, w),
) -> Adopt:
    """A user's function gets copies, so that it cannot spoil the others' input."""
    return lambda function, X, w: partial(function, *(a.copy("K") for a in arguments(X, w)))


def _weigher_benchmark(k: int) -> Benchmark:
    return Benchmark(
        f"a StableNetWeigher step with n_frequencies={k}, and a memory as large as the batch",
        [(128, 512)],
        [
            Contender(OURS, partial(training.weigher_step, k=k), needs="torch"),
            Contender("20 autograd steps", partial(training.autograd_steps, k=k), needs="torch"),
        ],
        same_result=False,
        in_torch=True,
    )


def _in_torch(name: str, adopt: Adopt, plain: "losses.Loss") -> list[Contender]:
    """Our op of that name, and the plain one: as it is, in TF32, and compiled."""
    return [
        Contender(OURS, partial(adopt, partial(losses.ours, name)), "torch"),
        Contender("plain torch", partial(adopt, plain), "torch"),
        Contender(
            "plain torch, TF32",
            lambda X, w: losses.in_tf32(adopt(plain, X, w)),
            "torch",
            only_on="cuda",
            dtypes=("float32",),
            tolerance=0.05,
        ),
        Contender(
            "torch compiled", lambda X, w: adopt(losses.compiled(plain), X, w), "torch", slow=True
        ),
    ]


def _loss_benchmark(name: str, plain: "losses.Loss", *more: Contender) -> Benchmark:
    adopt = partial(losses.in_views, views=1 if name == "decorrelation_loss" else 2)
    return Benchmark(
        f"sf.torch.{name}, forward and backward",
        [(256, 8192), (1024, 4096), (2048, 2048), (4096, 512)],
        [*_in_torch(name, adopt, plain), *more],
        adopt=adopt,
        by_default=False,
        in_torch=True,
        takes_bfloat16=True,
    )


def _lightly(file: str, name: str) -> Contender:
    return Contender("lightly", partial(losses.of_lightly, file=file, name=name), "lightly")


def _against(peer: str, prepare: Callable[..., Call]) -> list[Contender]:
    return [Contender(name, partial(prepare, is_ours=name == OURS)) for name in (OURS, peer)]


_AUTOGRAD = Contender("torch autograd", peers.autograd, needs="torch")

_HEADLINE = [(1_000_000, 16), (200_000, 64), (50_000, 256)]
# Odd widths, wide shapes and small calls.
MORE_SHAPES = [
    (1_000_000, 10),
    (300_000, 37),
    (100_000, 100),
    (256, 2048),
    (1000, 1000),
    (2000, 10),
    (64, 8),
]

BENCHMARKS = {
    "loss": Benchmark(
        "decorrelation_loss_and_grad (GFLOP/s counts 2np², or n²p if p ≥ n)",
        _HEADLINE,
        [
            Contender(OURS, lambda X, w: partial(sf.kernels.decorrelation_loss_and_grad, X, w)),
            _AUTOGRAD,
            Contender("torch compiled", partial(peers.autograd, compiled=True), "torch", slow=True),
            Contender("numpy", peers.plain_numpy),
            Contender("numpy, wide form", peers.wide_numpy, wide_only=True),
            Contender("blocked BLAS", peers.blocked_blas),
        ],
        flops=lambda n, p: 2.0 * n * p * p if p < n else 1.0 * n * n * p,
        passes=2,
        adopt=_on_copies(),
    ),
    "cov": Benchmark(
        "weighted_cov (GFLOP/s counts np²)",
        _HEADLINE,
        [
            Contender(OURS, lambda X, w: lambda: [sf.kernels.weighted_cov(X, w, dtype=X.dtype)]),
            Contender("torch", peers.torch_cov, "torch"),
            Contender("numpy", peers.numpy_cov),
            Contender("blocked BLAS", partial(peers.blocked_blas, cov_only=True)),
            Contender("tabmat", peers.tabmat_cov, "tabmat"),
        ],
        flops=lambda n, p: 1.0 * n * p * p,
        adopt=_on_copies(),
    ),
    "rff-loss": Benchmark(
        "rff_loss_and_grad with 5 features a column",
        [(200_000, 16)],
        [
            Contender(OURS, lambda X, w: partial(sf.kernels.rff_loss_and_grad, *_fourier(X, w))),
            Contender("rff, then the loss", lambda X, w: partial(_two_calls, *_fourier(X, w))),
        ],
        adopt=_on_copies(_fourier),
    ),
    "fit": Benchmark(
        "a whole default Decorrelator fit, beside one autograd evaluation if torch is installed",
        [(1_000_000, 16)],
        [Contender(OURS, lambda X, w: partial(sf.Decorrelator(verbose=False).fit, X)), _AUTOGRAD],
        same_result=False,
    ),
    "rff": Benchmark(
        "sf.torch.rff with 5 features a column, forward and backward",
        [(4096, 512)],
        [
            Contender(name, partial(training.rff_round_trip, ours=name == OURS, k=5), needs="torch")
            for name in (OURS, "torch autograd")
        ],
        in_torch=True,
    ),
    "hrm": Benchmark(
        "a whole default HRMRegressor fit, beside the same steps with EM in NumPy",
        [(20_000, 20), (200_000, 20)],
        [Contender(name, partial(training.hrm_fit, ours=name == OURS)) for name in (OURS, "numpy")],
    ),
    "weigher1": _weigher_benchmark(1),
    "weigher5": _weigher_benchmark(5),
    "weigher-wide": Benchmark(
        "the same step with 5 Fourier features, on a ResNet-50's width",
        [(128, 2048)],
        _weigher_benchmark(5).contenders[:1],
        same_result=False,
        in_torch=True,
    ),
    "weigher-authors": Benchmark(
        "a StableNetWeigher step with procedure='authors', and a memory as large as the batch",
        [(128, 512), (128, 2048)],
        [
            Contender(OURS, partial(training.weigher_step, procedure="authors"), "torch"),
            Contender("torch autograd", training.authors_autograd, "torch"),
        ],
        same_result=False,
        by_default=False,
        in_torch=True,
    ),
    "torch-loss": Benchmark(
        "sf.torch.decorrelation_loss and its gradient in the weights (GFLOP/s counts 2np²)",
        _HEADLINE,
        _in_torch("decorrelation_loss", losses.in_weights, peers.torch_loss),
        flops=lambda n, p: 2.0 * n * p * p if p < n else 1.0 * n * n * p,
        passes=2,
        adopt=losses.in_weights,
        by_default=False,
        in_torch=True,
    ),
    "torch-rff-loss": Benchmark(
        "sf.torch.rff_loss with 5 features a column, and its gradient in the weights",
        [(200_000, 16)],
        _in_torch("rff_loss", losses.in_weights_with_spectrum, losses.plain_rff_loss),
        adopt=losses.in_weights_with_spectrum,
        by_default=False,
        in_torch=True,
    ),
    "torch-fit": Benchmark(
        "a whole default Decorrelator fit of a tensor, beside the same on the CPU",
        [(1_000_000, 16)],
        [
            Contender(name, partial(training.decorrelator_fit, on_host=name != OURS), "torch")
            for name in (OURS, "on the CPU")
        ],
        same_result=False,
        by_default=False,
        in_torch=True,
    ),
    "trainer": Benchmark(
        "an epoch of StableNetTrainer on two linear layers, beside one without weights",
        [(2560, 512)],
        [
            Contender(name, partial(training.training_epoch, weighting=weighting), "torch")
            for name, weighting in [(OURS, "batch"), ("no weights", "none")]
        ],
        same_result=False,
        by_default=False,
        in_torch=True,
    ),
    "decov": _loss_benchmark("decorrelation_loss", losses.plain_decov),
    "vicreg": _loss_benchmark(
        "vicreg_loss", losses.plain_vicreg, _lightly("vicreg_loss.py", "VICRegLoss")
    ),
    "barlow": _loss_benchmark(
        "barlow_twins_loss",
        losses.plain_barlow_twins,
        _lightly("barlow_twins_loss.py", "BarlowTwinsLoss"),
    ),
    "coral": _loss_benchmark("coral_loss", losses.plain_coral),
    "hsic": Benchmark(
        "sf.torch.hsic_loss, forward and backward, beside the statistic that it estimates",
        [(4000, 8)],
        [
            Contender(OURS, partial(losses.in_views, partial(losses.ours, "hsic_loss")), "torch"),
            Contender("exact", partial(losses.in_views, losses.exact_hsic), "torch"),
        ],
        estimate_within=0.6,
        adopt=losses.in_views,
        by_default=False,
        in_torch=True,
        takes_bfloat16=True,
    ),
    "projection": Benchmark(
        "sf.torch.rff_projection to 256 features, or to 1,024 from 128 columns on",
        [(100_000, 16), (20_000, 128)],
        [
            *_in_torch("rff_projection", losses.projecting, losses.plain_projection),
            Contender(
                "RBFSampler",
                losses.rbf_sampler,
                "torch",
                only_on="cpu",
                dtypes=("float32", "float64"),
            ),
        ],
        adopt=losses.projecting,
        by_default=False,
        in_torch=True,
        takes_bfloat16=True,
    ),
    "cov-batch": Benchmark(
        "weighted_cov of each run of 256 rows, in one call",
        [(5000 * 256, 22)],
        _against("numpy", losses.batch_cov),
        by_default=False,
    ),
}
