"""Record a release's signatures, flags and fitted estimators: python make_samples.py COMMIT

Run it with that release installed. `tests/test_released.py` then holds later code to the record.
"""

import gzip
import inspect
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import stablefit as sf

MODULES = ["baselines", "datasets", "distributed", "kernels", "metrics", "plot", "spark", "torch"]
COMMANDS = ["reweight", "apply", "diagnose", "demo", "bench"]


def data():
    """A table with a category and a column that is an effect of y, y, and two environments."""
    waves = np.sin(np.arange(1, 401)[:, None] ** 1.5 * [1, 2, 3, 4, 5])
    a, b, c = waves[:, :3].cumsum(axis=1).T
    y, minority = a - b + 0.5 * waves[:, 3], np.arange(400) % 5 == 0
    effect = np.where(minority, -y, y) + 0.1 * waves[:, 4]
    X = pd.DataFrame({"a": a, "b": b, "effect": effect, "site": np.where(c > 0, "p", "q")})
    return X, y, minority * 1


def fitted():
    X, y, environments = data()
    rff = sf.Decorrelator(features="rff", n_frequencies=2, random_state=0)
    weighers = [sf.Decorrelator(), rff, sf.GlobalBalancer(), sf.SRDO(), sf.VSR()]
    regressors = [sf.DWRRegressor(), sf.HRMRegressor(), sf.baselines.DRO(), sf.baselines.EIIL()]
    classifiers = [sf.DWRClassifier(), sf.HRMClassifier(), sf.CRLRClassifier()]
    with_missing = X.assign(a=X["a"].mask(np.arange(400) % 9 == 0))
    return [
        *(weigher.fit(X, y > 0) for weigher in weighers),
        sf.ConfounderBalancer().fit(X[["a", "site"]], y > 0, 1 + environments),
        sf.Decorrelator().fit(sf.Stream(X, na_values="-999")),
        sf.DVD().fit(X, environments=environments),
        *(model.fit(X, y) for model in [*regressors, sf.StableSelector()]),
        *(model.fit(X, y, environments) for model in [sf.SALRegressor(), sf.baselines.IRM()]),
        *(model.fit(X, y > 0) for model in [*classifiers, sf.torch.DGBR(max_iter=5)]),
        sf.Reweighted(sf.DWRRegressor(min_ess=1)).fit(X, y),
        sf.TargetBalancer().fit(X, target={"a": 0.1, "site": {"p": 0.6, "q": 0.4}}),
        sf.TargetBalancer().fit(X, target=X[100:]),
        sf.ConfounderBalancer(estimand="att").fit(X[["a", "site"]], y > 0),
        sf.ConfounderBalancer().fit(X[["a", "site"]], y),
        sf.Decorrelator(missing="fill").fit(with_missing),
        sf.Decorrelator(missing="drop").fit(with_missing),
        sf.DWRRegressor(missing="fill").fit(with_missing, y),
        sf.StableRegressor().fit(X, y),
        sf.StableClassifier().fit(X, y > 0),
        sf.ContextOffsets(n_clusters=4).fit(X[["a", "b"]].to_numpy(), y > 0),
    ]


def result(model):
    X, y, _ = data()
    if isinstance(model, sf.ContextOffsets):
        return model.offsets_
    X = X[list(model.feature_names_in_)]
    if hasattr(model, "weigh"):
        takes_a_dose = isinstance(model, sf.ConfounderBalancer) and model.classes_ is None
        return model.weigh(X, y if takes_a_dose else y > 0)
    if not hasattr(model, "predict"):
        return model.transform(X).select_dtypes("number").to_numpy()
    return getattr(model, "predict_proba", model.predict)(X)


def parameters(function):
    """Without their annotations."""
    return [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]


def signatures():
    found = {name: getattr(sf, name) for name in sf.__all__}
    for module in MODULES:
        names = getattr(sf, module).__all__
        found |= {f"{module}.{name}": getattr(getattr(sf, module), name) for name in names}
    for name, owner in list(found.items()):
        if inspect.isclass(owner):
            for member, method in inspect.getmembers(owner, inspect.isroutine):
                is_ours = (getattr(method, "__module__", None) or "").startswith("stablefit")
                if is_ours and not member.startswith("_"):
                    found[f"{name}.{member}"] = method
    return {
        name: str(inspect.Signature(parameters(value)))
        for name, value in sorted(found.items())
        if callable(value)
    }


def flags(command):
    usage = subprocess.check_output([sys.executable, "-m", "stablefit", command, "-h"], text=True)
    listed = " ".join(re.findall(r"^  (-.*?)(?:  |$)", usage, re.MULTILINE))
    return " ".join(re.findall(r"(?<!\S)--?[a-z][\w-]*", listed))


if __name__ == "__main__":
    folder, commit = Path(__file__).parent, sys.argv[1]
    api = {"signatures": signatures(), "flags": {command: flags(command) for command in COMMANDS}}
    (folder / f"api-{commit}.json").write_text(json.dumps(api, indent=0) + "\n", "utf-8")
    saved = [(type(model).__name__, pickle.dumps(model), result(model)) for model in fitted()]
    with gzip.open(folder / f"pickles-{commit}.gz", "wb") as file:
        pickle.dump(saved, file)
