"""Word counts with Zipf's distribution: 200,000 documents, 100,000 terms, 12 million entries."""

from functools import cache, partial

import numpy as np
import scipy.sparse
from sklearn import feature_selection as sklearn

import xfscore
from benchmarks.harness import Workload

TERMS, SAMPLED_TERMS = 100_000, 20


@cache
def corpus(setting, documents):
    rng, n, d = np.random.default_rng(0), setting.size(documents), setting.size(TERMS, 200)
    frequency = np.cumsum(1 / np.arange(1, d + 1))
    words = rng.permutation(d)[frequency.searchsorted(rng.random(n * 72) * frequency[-1])]
    starts = np.arange(n + 1, dtype=np.int32) * 72
    X = scipy.sparse.csr_array((np.ones(len(words)), words.astype(np.int32), starts), (n, d))
    X.sum_duplicates()
    return X, rng.permutation(np.arange(n) % setting.size(20, 3))


def beside(setting, score, peer, layout):
    X, y = corpus(setting, 200_000)
    X = X.asformat(layout)
    return {"xfscore": partial(score, X, y), f"scikit-learn {peer.__name__}": partial(peer, X, y)}


def beside_mutual_info(setting):
    X, y = corpus(setting, 200_000)
    presence = (X[:, :SAMPLED_TERMS] > 0).tocsc()
    return {
        "xfscore": partial(xfscore.text.information_gain, X, y),
        SLICED: partial(sklearn.mutual_info_classif, presence, y),
    }


def growth(setting):
    sizes = {"xfscore": 2_000_000, "xfscore on a tenth": 200_000}
    return {name: partial(xfscore.chi2, *corpus(setting, n)) for name, n in sizes.items()}


SLICED = f"mutual_info_classif (from {SAMPLED_TERMS} columns)"
PAIRS = [
    (xfscore.chi2, sklearn.chi2, 4),
    (xfscore.f_classif, sklearn.f_classif, 4),
    *((getattr(xfscore.text, name), sklearn.chi2, 2) for name in xfscore.text.__all__),
]

WORKLOADS = [
    *(
        Workload(
            f"sparse {score.__name__}, {layout.upper()}",
            partial(beside, score=score, peer=peer, layout=layout),
            {f"scikit-learn {peer.__name__}": target},
        )
        for score, peer, target in PAIRS
        for layout in ("csr", "csc")
    ),
    Workload(
        "sparse information_gain, against mutual information",
        beside_mutual_info,
        {SLICED: 1000},
        {SLICED: TERMS / SAMPLED_TERMS},
    ),
    Workload("sparse chi2, ten times the entries", growth, {"xfscore on a tenth": 1 / 12}),
]
