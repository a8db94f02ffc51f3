"""Train an embedding with and without ``fscore_loss`` beside the cross-entropy.

    python docs/examples/train_with_fscore_loss.py

Prints, on held-out digits and as the mean over a few networks, the embedding's mean F-score, the
classifier's accuracy, and the accuracy of a linear model that gets only the three best features.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

import xfscore
from xfscore.torch import fscore_loss


def train(x, y, weight):
    embed = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 16))
    head = nn.Linear(16, 10)
    optimizer = torch.optim.Adam([*embed.parameters(), *head.parameters()], 5e-3)
    for _ in range(30):
        for rows in torch.randperm(len(x)).split(100):
            z = embed(x[rows])
            loss = nn.functional.cross_entropy(head(z), y[rows]) + weight * fscore_loss(z, y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return embed, head


@torch.no_grad()
def evaluate(embed, head, x, y, x_test, y_test):
    z, z_test = embed(x), embed(x_test)
    best = xfscore.select(xfscore.fscore(z, y), k=3)
    probe = LinearDiscriminantAnalysis().fit(z[:, best].numpy(), y.numpy())
    return {
        "F-score": xfscore.fscore(z_test, y_test).mean().item(),
        "accuracy": (head(z_test).argmax(1) == y_test).float().mean().item(),
        "from 3 features": probe.score(z_test[:, best].numpy(), y_test.numpy()),
    }


def main(networks=3):
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x, results = x.float() / 16, {}
    x, x_test, y, y_test = x[:1200], x[1200:], y[:1200], y[1200:]
    for name, weight in {"cross-entropy": 0, "with fscore_loss": 3}.items():
        runs = []
        for seed in range(networks):
            torch.manual_seed(seed)
            runs.append(evaluate(*train(x, y, weight), x, y, x_test, y_test))
        results[name] = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        print(f"{name:<18}", *(f"{key} {value:6.3f}  " for key, value in results[name].items()))
    return results


if __name__ == "__main__":
    main()
