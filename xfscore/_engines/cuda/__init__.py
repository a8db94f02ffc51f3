"""The Triton engine."""

from xfscore._matrix import Dense


def obstacle(X: Dense) -> str | None:
    """Why the engine cannot take X; None if it can."""
    return "it takes CUDA tensors and CuPy arrays"
