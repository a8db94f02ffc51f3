"""Print the accuracy of the searches on madelon and dermatology.

    python -m benchmarks.selection_accuracy DATA

DATA is a folder with madelon.mat (keys X and Y) and dermatology.data (UCI).
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from xfscore.selection import SelectByForest, SelectByValidation


def svm(*before):
    """The searches' default estimator, after the steps ``before``."""
    return make_pipeline(*before, StandardScaler(), SVC(gamma="auto", class_weight="balanced"))


def models(seed: int = 0, n_jobs: int | None = None) -> dict:
    options = {"random_state": seed, "n_jobs": n_jobs}
    tuned = GridSearchCV(svm(), {"svc__C": [1, 10], "svc__gamma": [0.03, 0.3]}, cv=3)
    return {
        "all": svm(),
        "validation": SelectByValidation(**options),
        "tuned": SelectByValidation(tuned, **options),
        "forest": SelectByForest(**options),
    }


def _kept(model) -> int:
    return getattr(model, "n_features_", model.n_features_in_)


def madelon(model, folder: Path) -> tuple[float, float]:
    """Features kept and accuracy: fitted on the first 2000 rows, tested on the last 600."""
    data = loadmat(folder / "madelon.mat")
    X, y = data["X"], data["Y"].ravel()
    model.fit(X[:2000], y[:2000])
    return _kept(model), model.score(X[2000:], y[2000:])


def dermatology(model, folder: Path, repeats: int = 3) -> tuple[float, float]:
    """Mean features kept and accuracy over repeated five-fold splits of the complete rows."""
    table = np.genfromtxt(folder / "dermatology.data", delimiter=",")
    table = table[~np.isnan(table).any(axis=1)]
    cv = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0)
    result = cross_validate(model, table[:, :-1], table[:, -1], cv=cv, return_estimator=True)
    return np.mean([_kept(fit) for fit in result["estimator"]]), result["test_score"].mean()


def main() -> None:
    data_sets = {"madelon": madelon, "dermatology": dermatology}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=data_sets, default=list(data_sets))
    parser.add_argument("--models", nargs="+", choices=models(), default=list(models()))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for data_set in args.sets:
        for name in args.models:
            kept, accuracy = data_sets[data_set](models(args.seed, args.jobs)[name], args.data)
            figures = f"{kept:5.1f} features, accuracy {accuracy:.2%}, error {1 - accuracy:.2%}"
            print(f"{data_set:12} {name:11} {figures}", flush=True)


if __name__ == "__main__":
    main()
