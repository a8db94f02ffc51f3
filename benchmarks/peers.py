"""What users would write without xfscore."""

import torch


def _fscore(count, total, squares):
    mean = total / count
    variance = (squares - total * mean) / (count - 1)
    return ((mean - total.sum(0) / count.sum()) ** 2).sum(0) / variance.sum(0)


def index_add_fscore(X, y, classes):
    total, squares = X.new_zeros(2, classes, X.shape[1])
    count = torch.bincount(y, minlength=classes)[:, None]
    return _fscore(count, total.index_add_(0, y, X), squares.index_add_(0, y, X * X))


def one_hot_fscore(X, y, classes):
    member = X.new_zeros(classes, len(y)).scatter_(0, y[None], 1.0)
    return _fscore(member.sum(1, keepdim=True), member @ X, member @ (X * X))
