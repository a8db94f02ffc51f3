"""The scores and the layers' activations in plain torch, sharing nothing with the package."""

import torch


def parts(X, y):
    """The numerator and the denominator of the F-score."""
    groups = [X[y == label] for label in y.unique()]
    return sum((g.mean(0) - X.mean(0)) ** 2 for g in groups), sum(g.var(0) for g in groups)


def _fisher(X, y):
    groups = [X[y == label] for label in y.unique()]
    between = sum(len(g) * (g.mean(0) - X.mean(0)) ** 2 for g in groups)
    return between / sum((len(g) - 1) * g.var(0) for g in groups)


def _r(X, y):
    X, y = X - X.mean(0), y.double() - y.double().mean()
    return y @ X / X.norm(dim=0) / y.norm()


def _fscore(X, y):
    return torch.div(*parts(X, y))


def auc_by_pairs(X, y):
    """How often a row of class 1 lies above one of class 0, with ties as halves."""
    return (1 + (X[y == 1][:, None] - X[y == 0]).sign().double().mean((0, 1))) / 2


def by_definition(name):
    return {"fscore": _fscore, "fisher_score": _fisher, "r_regression": _r}[name]


def assert_scores(actual, X, y, tolerance=1e-5):
    """Compares with the Fisher score. The default tolerance allows for pooling in float32."""
    expected = _fisher(X.detach().double(), y).nan_to_num(0)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance / len(y))


@torch.no_grad()
def collect(model, name, run):
    """Copies of what a module returns while ``run`` drives the model in eval mode."""
    outputs = []

    def keep(module, inputs, output):
        outputs.append((output if isinstance(output, torch.Tensor) else output[0]).clone())

    with model.eval().get_submodule(name).register_forward_hook(keep):
        run()
    return outputs
