"""Draw the pictures of the selection page.

    python docs/examples/selection_plots.py docs/images

Without a folder they are drawn but not saved.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

import xfscore.plot
from xfscore.selection import SelectByValidation


def draw(folder: Path | None = None) -> None:
    X, y = load_wine(return_X_y=True, as_frame=True)
    noise = np.random.default_rng(0).normal(size=(len(X), 200))
    X = X.join(pd.DataFrame(noise).add_prefix("noise_"))
    search = SelectByValidation(random_state=0).fit(X, y)
    pictures = {
        "ranking": xfscore.plot.ranking(search, top=16),
        "validation_curve": xfscore.plot.validation_curve(search),
    }
    for name, ax in pictures.items():
        if folder is not None:
            ax.figure.savefig(folder / f"selection_{name}.png", dpi=90)
        plt.close(ax.figure)


if __name__ == "__main__":
    # Under a test runner, the arguments are not ours.
    ours = Path(sys.argv[0]).name == Path(__file__).name
    draw(Path(sys.argv[1]) if ours and len(sys.argv) > 1 else None)
