"""Print how well mutual_info and scikit-learn's mutual_info_classif rank features.

    python -m benchmarks.bins_rankings [DATA]

DATA is a folder with the public data sets that `selection_rankings.load` names. Without it, only
the drawn data are compared.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_selection import mutual_info_classif
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xfscore
from benchmarks.selection_rankings import load

SETS = "lung_small", "dermatology", "digits", "pbmc", "madelon", "lymphoma"
# The sets of levels or counts, which scikit-learn is told are discrete.
DISCRETE = {"lung_small", "dermatology", "digits", "lymphoma"}
SIGNALS, DRAWS = 20, 5

# How an effect of a given strength changes normal features in the rows of class 1.
EFFECTS = {
    "shift": lambda x, strength, rng: x + 0.5 * strength,
    "spread": lambda x, strength, rng: x * (1 + 0.5 * strength),
    # Two humps with the mean and the variance of the other class.
    "U shape": lambda x, strength, rng: (
        (x + rng.choice([-1.6, 1.6], x.shape) * strength**0.3) / np.hypot(1, 1.6 * strength**0.3)
    ),
    "narrow bands": lambda x, strength, rng: np.where(
        rng.random(x.shape) < 0.6 * strength, np.round(x * 4) / 4 + x % 0.02, x
    ),
}


def scorers(discrete=False):
    return {
        "mutual_info": xfscore.mutual_info,
        "bins=4": partial(xfscore.mutual_info, bins=4),
        "mutual_info_classif": partial(
            mutual_info_classif, discrete_features=discrete, random_state=0
        ),
        "f_classif": lambda X, y: xfscore.f_classif(X, y).statistic,
    }


def drawn(effect, n):
    """For each score, the chance that it puts a feature with the effect above one of noise."""
    areas = []
    for seed in range(DRAWS):
        rng, y = np.random.default_rng(seed), np.arange(n) % 2
        X = rng.normal(size=(n, 3 * SIGNALS))
        X[y == 1, :SIGNALS] = EFFECTS[effect](X[y == 1, :SIGNALS], (100 / n) ** 0.5, rng)
        has_effect = np.arange(X.shape[1]) < SIGNALS
        areas.append([roc_auc_score(has_effect, score(X, y)) for score in scorers().values()])
    return np.mean(areas, axis=0)


def public(name, folder):
    """Balanced accuracy of 5 nearest neighbours on the best 20 features, chosen in each fold."""
    (X, y), accuracies = load(name, folder), []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        accuracies.append([])
        for score in scorers(name in DISCRETE).values():
            kept = X[:, xfscore.select(score(X[train], y[train]), k=20)]
            model = make_pipeline(StandardScaler(), KNeighborsClassifier())
            predicted = model.fit(kept[train], y[train]).predict(kept[test])
            accuracies[-1].append(
                recall_score(y[test], predicted, labels=np.unique(y[test]), average="macro")
            )
    return np.mean(accuracies, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")  # Of classes with fewer rows than there are folds.

    def show(name, values):
        print(f"| {name} |", " | ".join(f"{100 * value:.0f}" for value in values), "|", flush=True)

    print("| |", " | ".join(scorers()), "|")
    for effect in EFFECTS:
        for n in 100, 2000:
            show(f"{effect}, {n} rows", drawn(effect, n))
    for name in SETS if folder else ():
        show(name, public(name, folder))


if __name__ == "__main__":
    main()
