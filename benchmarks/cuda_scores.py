"""The other scores on a CUDA device, and what is built on them."""

from functools import partial

import torch

import xfscore
from benchmarks.cuda_inputs import (
    LARGE,
    MEDIUM,
    SORT_MEMORY,
    SUMS_MEMORY,
    data,
    given,
    memory_limit,
    row,
)
from xfscore import text
from xfscore.selection import SelectByScore

# A loop is timed on this many of its rounds.
ROUNDS = 4
TARGETS, PERMUTATIONS, PICKS = 100, 1000, 50


def arguments_for(function, library, X, y):
    is_continuous = hasattr(function, "score") and function.score.target == "continuous"
    return given(library, X, y + X[:, 0].double() if is_continuous else y)


def beside_fscore(setting, function, library="torch", **shape):
    X, y = data(setting, **shape)
    return {
        "xfscore": partial(function, *arguments_for(function, library, X, y)),
        "fscore": partial(xfscore.fscore, *given(library, X, y)),
    }


def beside_sort(setting, function, library="torch", **shape):
    X, y = data(setting, **shape)
    return {
        "xfscore": partial(function, *arguments_for(function, library, X, y)),
        "torch.sort": partial(torch.sort, X, dim=0),
    }


def sparse(setting, library, n, d, classes):
    """Counts in CSR, with one entry in each hundredth of a row."""
    values, y = data(setting, n, 100, classes)
    from scipy.sparse import csr_matrix
    from sklearn.feature_selection import chi2

    (n, stored), gap = values.shape, setting.size(d // 100, 5)
    index = {"dtype": torch.int32, "device": setting.device}
    columns = (values * gap).int().clamp(max=gap - 1) + torch.arange(stored, **index) * gap
    parts = (values * 1000 % 5).floor().ravel() + 1, columns.ravel()
    parts, shape = (*parts, torch.arange(n + 1, **index) * stored), (n, stored * gap)
    host = csr_matrix(tuple(part.cpu().numpy() for part in parts), shape=shape)
    if library == "torch":
        arguments = torch.sparse_csr_tensor(*parts[::-1], shape, check_invariants=False), y
    elif setting.device == "cuda":
        import cupyx.scipy.sparse

        arguments = cupyx.scipy.sparse.csr_matrix(host), *given(library, y)
    else:
        arguments = host, *given(library, y)
    return {
        "xfscore": partial(xfscore.chi2, *arguments),
        "scikit-learn": partial(chi2, host, y.cpu().numpy()),
    }


def many_targets(setting, function, **shape):
    """Continuous targets, or concepts that are each on a tenth of the rows."""
    X, _ = data(setting, **shape)
    Y = X[:, : setting.size(TARGETS, ROUNDS)].clone()
    Y = Y if function.score.target == "continuous" else (Y < 0.1).long()
    return {
        "xfscore": partial(function, X, Y, per_target=True),
        "a call for each": lambda: [function(X, y) for y in Y.T[:ROUNDS]],
        "float32 product": lambda: Y.T.float() @ X,
    }


def permutations(setting, **shape):
    X, y = data(setting, **shape)
    draws = {"permutations": setting.size(PERMUTATIONS, ROUNDS), "rng": 0, "progress": False}

    def one_by_one():
        for _ in range(ROUNDS):
            xfscore.fisher_score(X, y[torch.randperm(len(y), device=y.device)])

    return {
        "xfscore": partial(xfscore.permutation_test, xfscore.fisher_score, X, y, **draws),
        "a call for each": one_by_one,
    }


def redundancy(setting, **shape):
    """By hand it is float32, on a standardised copy of X."""
    X, y = data(setting, **shape)
    k = setting.size(PICKS, 3)

    def by_hand():
        relevance = xfscore.fisher_score(X, y).float()
        unit = torch.nn.functional.normalize(X - X.mean(0), dim=0)
        picks, total = [relevance.argmax(0, keepdim=True)], 0
        while len(picks) < k:
            total = total + (unit[:, picks[-1]].T @ unit)[0].abs().clamp(min=1e-3)
            merit = (relevance / total).index_fill(0, torch.cat(picks), -1)
            picks.append(merit.argmax(0, keepdim=True))
        return torch.cat(picks)

    return {"xfscore": partial(xfscore.mrmr, X, y, k), "by hand": by_hand}


def binned_stream(X, y):
    return xfscore.BinnedStats([edge / 16 for edge in range(1, 16)]).update(X, y).mutual_info()


def like_fscore(function, classes, library="torch", dtype="float32"):
    return row(
        f"{function.__name__}, {library}, {dtype}", beside_fscore, {"fscore": 1 / 1.5}, *LARGE,
        classes, memory=SUMS_MEMORY, function=function, library=library,
        dtype=getattr(torch, dtype),
    )  # fmt: skip


def like_sort(title, function, classes, library="torch", target=None):
    return row(
        f"{title}, {library}", beside_sort, {"torch.sort": target} if target else {}, *MEDIUM,
        classes, memory=SORT_MEMORY, function=function, library=library,
    )  # fmt: skip


ONE_OF_EACH_KIND = xfscore.f_classif, xfscore.chi2, xfscore.f_regression
OTHERS = xfscore.fisher_score, xfscore.r_regression, *(getattr(text, n) for n in text.__all__)
TWO_GROUPS = xfscore.mean_difference, xfscore.cohens_d, xfscore.welch_t
# 100 million entries, of 8 bytes with their indices.
SPARSE = 1_000_000, 100_000, 20
SPARSE_MB = memory_limit(SUMS_MEMORY, 8e8, SPARSE[0], SPARSE[1] * SPARSE[2]) / 1e6

WORKLOADS = [
    *(like_fscore(function, 1000) for function in (*ONE_OF_EACH_KIND, *OTHERS)),
    *(like_fscore(function, 2) for function in TWO_GROUPS),
    *(like_fscore(function, 1000, dtype="bfloat16") for function in ONE_OF_EACH_KIND),
    *(like_fscore(function, 1000, "CuPy") for function in ONE_OF_EACH_KIND),
    *(
        like_sort(function.__name__, function, classes, library, target=1 / 2)
        for function, classes in [(xfscore.auc, 2), (xfscore.mutual_info, 10)]
        for library in ("torch", "CuPy")
    ),
    like_sort("mann_whitney by class", partial(xfscore.mann_whitney, per_class=True), 10),
    *(
        like_sort(function.__name__, function, 10)
        for function in (xfscore.kruskal, xfscore.spearman, xfscore.gain_ratio, xfscore.cramers_v)
    ),
    like_sort("BinnedStats", binned_stream, 10),
    like_sort("rank", partial(xfscore.rank, progress=False), 10),
    like_sort("markers", partial(xfscore.markers, progress=False), 10),
    like_sort("jmi of 5", partial(xfscore.jmi, k=5), 10),
    *(
        row(
            f"sparse chi2, {library}", sparse, {"scikit-learn": 20}, *SPARSE, library=library,
            most={"extra_mb": SPARSE_MB},
        )
        for library in ("torch", "CuPy")
    ),
    *(
        row(
            f"{function.__name__}, {TARGETS} targets", many_targets, {}, *MEDIUM, 2,
            function=function, factors={"a call for each": TARGETS / ROUNDS},
        )
        for function in (xfscore.r_regression, xfscore.fisher_score)
    ),
    row(
        f"permutation_test, {PERMUTATIONS} draws", permutations, {}, 2000, 20_000, 2,
        factors={"a call for each": PERMUTATIONS / ROUNDS},
    ),
    row(f"mrmr of {PICKS}", redundancy, {}, *MEDIUM, 10),
    row(
        "SelectByScore of 10", beside_fscore, {}, *LARGE, 10,
        function=SelectByScore(k=10).fit_transform,
    ),
]  # fmt: skip
