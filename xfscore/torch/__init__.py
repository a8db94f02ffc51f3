"""For PyTorch models: scores of a model's layers, and a loss that raises the F-score."""

from xfscore._core.extras import require

require("torch", "torch")

from xfscore.torch._loss import fscore_loss  # noqa: E402
from xfscore.torch._scorer import LayerScorer  # noqa: E402
from xfscore.torch._sweep import score_layers  # noqa: E402
from xfscore.torch._topk import sparse_topk  # noqa: E402

__all__ = ["LayerScorer", "fscore_loss", "score_layers", "sparse_topk"]
