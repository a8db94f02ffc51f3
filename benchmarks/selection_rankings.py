"""Print how well one ranking, classes in turns and mRMR choose 20 features on public data sets.

    python -m benchmarks.selection_rankings DATA

DATA is a folder with the files that `load` names. The features are selected inside each fold.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.sparse import csr_array
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import recall_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xfscore
from xfscore.selection import SelectByRedundancy, SelectByScore

SETS = "lung_small", "lymphoma", "pbmc", "dermatology", "digits", "arcene", "madelon", "PCMAC"


def load(name: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if name == "digits":
        return load_digits(return_X_y=True)
    if name == "dermatology":
        table = np.genfromtxt(folder / "dermatology.data", delimiter=",")
        table = table[~np.isnan(table).any(axis=1)]
        return table[:, :-1], table[:, -1]
    if name == "pbmc":
        data = np.load(folder / "pbmc.npz")
        X = csr_array((data["data"], data["indices"], data["indptr"]))
        return X.toarray(), data["cell_type"]
    data = loadmat(folder / f"{name}.mat")
    return data["X"].astype(np.float64), data["Y"].ravel()


def selectors(k: int = 20) -> dict:
    return {
        "one ranking": SelectByScore(xfscore.fisher_score, k=k),
        "classes in turns": SelectByScore(partial(xfscore.fisher_score, per_class=True), k=k),
        "mRMR": SelectByRedundancy(k),
    }


def accuracies(selector, X, y, repeats: int = 6) -> tuple[float, float]:
    """Plain and balanced accuracy of the predictions from repeated stratified five-fold splits."""
    model = make_pipeline(selector, StandardScaler(), RidgeClassifier(10, class_weight="balanced"))
    splits = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splits.split(X, y))
    truth = np.concatenate([y[test] for _, test in splits])
    predicted = np.concatenate(
        [model.fit(X[train], y[train]).predict(X[test]) for train, test in splits]
    )
    return np.mean(predicted == truth), recall_score(truth, predicted, average="macro")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    args = parser.parse_args()
    print(f"| Data | Shape | Classes | {' | '.join(selectors())} |")
    for name in args.sets:
        X, y = load(name, args.data)
        results = (accuracies(selector, X, y) for selector in selectors().values())
        cells = " | ".join(
            f"{100 * plain:.1f} ({100 * balanced:.1f})" for plain, balanced in results
        )
        print(f"| {name} | {len(X)} x {X.shape[1]} | {len(set(y))} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
