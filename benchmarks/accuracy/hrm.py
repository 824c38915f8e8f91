"""HRM beside its baselines, and how often it succeeds.

python benchmarks/accuracy/hrm.py
"""

from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

import stablefit as sf
from stablefit.datasets import make_anticausal, make_mixed_selection_bias

SEEDS = range(1000, 1020)
SEARCHES = {
    "DRO": [sf.baselines.DRO(radius=value) for value in np.logspace(-3, 0, 13)],
    "EIIL": [sf.baselines.EIIL(penalty=value) for value in np.logspace(-1, 6, 15)],
    "IRM, given environments": [
        sf.baselines.IRM(penalty=value) for value in np.logspace(-1, 6, 15)
    ],
    "SAL, given environments": [sf.SALRegressor(alpha=value) for value in np.logspace(-1, 3, 9)],
}


def errors(model, test, columns=slice(None), metric="rmse"):
    X, y, environments = test
    return sf.metrics.environment_errors(
        y, model.predict(X[:, columns]), environments, metric=metric
    )


def published_table():
    """Each search takes the value with the least worst error on fresh rows of e1-e3."""
    rows = {}
    for seed in SEEDS:
        train, test = make_anticausal(n_test=4000, random_state=seed)
        (X, y, _), even = train, np.arange(len(test[1])) % 2 == 0
        validation = [part[even & (test[2] <= 3)] for part in test]
        test = [part[~even] for part in test]
        results = {"ERM": errors(LinearRegression().fit(X, y), test)}
        for name, models in SEARCHES.items():
            best = min(models, key=lambda model: errors(model.fit(*train), validation).worst)
            results[name] = errors(best, test)
        results["HRMˢ"] = errors(sf.HRMRegressor(feedback=False).fit(X, y), test)
        results["HRM"] = errors(sf.HRMRegressor().fit(X, y), test)
        results["Oracle"] = errors(LinearRegression().fit(X[:, :9], y), test, slice(9))
        for name, result in results.items():
            rows.setdefault(name, []).append(list(result.errors.values()))
    print(f"| | {' | '.join(f'e{e}' for e in range(1, 11))} |\n{'|---' * 11}|")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(f'{v:.3f}' for v in np.median(values, axis=0))} |")


def also_follows_a_cause(random_state):
    train, test = make_anticausal(random_state=random_state)
    for X, _, _ in (train, test):
        X[:, -1] += X[:, 0]
    return train, test


def one_wrong_target(random_state):
    train, test = make_anticausal(random_state=random_state)
    train[1][0] = train[1].mean() + 4 * train[1].std()
    return train, test


def from_environments(chosen, random_state):
    """Trains on 600 fresh rows of each chosen environment, or 1,200 of one."""
    test = make_anticausal(random_state=random_state)[1]
    taken = np.isin(test[2], chosen) & (np.arange(len(test[2])) % 2000 < 1200 // len(chosen))
    return [part[taken] for part in test], [part[~taken] for part in test]


SHIFTED = {  # name: (generator, causes, biased columns)
    "Selection bias": (make_mixed_selection_bias, 5, 1),
    "Anti-causal 9+1": (make_anticausal, 9, 1),
    "Anti-causal 5+5": (partial(make_anticausal, 1200, 5, 5), 5, 5),
    "9+1, Ψ also follows a cause": (also_follows_a_cause, 9, 1),
    "9+1, one wrong target": (one_wrong_target, 9, 1),
    "9+1, 200 rows": (partial(make_anticausal, 200), 9, 1),
    "Selection bias, 200 rows": (partial(make_mixed_selection_bias, 200), 5, 1),
    "9+1, noise 0.5 and 1": (partial(from_environments, [2, 3]), 9, 1),
    "9+1, noise 1 and 1.25": (partial(from_environments, [3, 4]), 9, 1),
    "9+1, one environment": (partial(from_environments, [1]), 9, 1),
}


def success(task, seed, given=False):
    """Biased columns go, causes stay, and the worst RMSE is within 5% of the oracle's."""
    generate, n_causes, n_biased = SHIFTED[task]
    (X, y, environments), test = generate(random_state=seed)
    model = sf.HRMRegressor().fit(X, y, environments if given else None)
    oracle = errors(LinearRegression().fit(X[:, :n_causes], y), test, slice(n_causes))
    right = model.support_[:n_causes].all() and not model.support_[-n_biased:].any()
    return bool(right and errors(model, test).worst <= 1.05 * oracle.worst)


def iid(kind, seed, n=2000):
    """Five causes and five columns of noise, as n training rows and 10,000 test rows."""
    rng = np.random.default_rng(seed)
    draw = partial(rng.standard_t, 3) if kind == "heavy-tailed" else rng.standard_normal
    X, noise = draw((n + 10_000, 10)), 0.5 * draw(n + 10_000)
    y = X[:, :5] @ [0.5, -1, 1.5, -0.5, 1] * (kind != "pure noise")
    if kind == "skewed, two weak causes":
        X = rng.exponential(size=X.shape)
        y = X[:, :5] @ [0.5, -0.5, 0.5, 0.05, 0.05]
    y += 0.5 * X[:, 0] ** 3 + X[:, :3].prod(axis=1) if kind == "cubic" else 0
    y += noise * (np.exp(0.7 * X[:, 0]) if kind == "heteroscedastic" else 1)
    return (X[:n], y[:n]), (X[n:], y[n:], np.zeros(10_000))


def unharmed(kind, seed):
    train, test = iid(kind, seed)
    model = sf.HRMRegressor().fit(*train)
    ratio = errors(model, test).mean / errors(LinearRegression().fit(*train), test).mean
    return model.support_[:5].all(), ratio


def worst_accuracy(seed, noise):
    (X, y, _), test = make_anticausal(task="classification", noise=noise, random_state=seed)
    models = [(LogisticRegression(), slice(None)), (sf.HRMClassifier(), slice(None))]
    return [
        1 - errors(model.fit(X[:, columns], y), test, columns, "error_rate").worst
        for model, columns in [*models, (LogisticRegression(), slice(9))]
    ]


IID = [
    "linear",
    "cubic",
    "heavy-tailed",
    "heteroscedastic",
    "pure noise",
    "skewed, two weak causes",
]

if __name__ == "__main__":
    published_table()
    print("\n| task | latent environments | given environments |\n|---|---|---|")
    for task in SHIFTED:
        given = "" if "one env" in task else sum(success(task, seed, True) for seed in SEEDS)
        print(f"| {task} | {sum(success(task, seed) for seed in SEEDS)} | {given} |", flush=True)
    print("\n| i.i.d. data | seeds with no cause lost | largest RMSE over OLS's |\n|---|---|---|")
    for kind in IID:
        kept, ratios = zip(*(unharmed(kind, seed) for seed in SEEDS), strict=True)
        print(f"| {kind} | {sum(kept)} | {max(ratios):.3f} |", flush=True)
    print("\n| `noise` | logistic regression | `HRMClassifier` | oracle |\n|---|---|---|---|")
    for noise in (0.3, 1, 2):
        means = np.mean([worst_accuracy(seed, noise) for seed in SEEDS], axis=0)
        print("| {} | {:.1%} | {:.1%} | {:.1%} |".format(noise, *means))
