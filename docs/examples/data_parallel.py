"""Score one data set on several GPUs or processes: which pixels tell the digits apart?

    torchrun --standalone --nproc-per-node 2 docs/examples/data_parallel.py

It uses NCCL where each process has a GPU of its own, and gloo on the CPU otherwise.
"""

import argparse
import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, Subset, TensorDataset

import xfscore


def score(device: torch.device) -> xfscore.ClassStats:
    digits = load_digits()
    images = TensorDataset(torch.tensor(digits.images).float(), torch.tensor(digits.target))
    # DistributedSampler would repeat rows to even out the ranks. Uneven shares are fine here.
    share = Subset(images, range(dist.get_rank(), len(images), dist.get_world_size()))

    stats = xfscore.ClassStats(classes=range(10))
    for x, y in DataLoader(share, batch_size=128):
        stats.update(x.to(device), y.to(device))  # Or a model's activations for x.
    return stats.all_reduce()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--init-method", default="env://", help="where the processes meet")
    init_method = parser.parse_args().init_method

    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl" if on_gpu else "gloo", init_method, rank=rank, world_size=size)
    stats = score(device)
    dist.destroy_process_group()

    if rank == 0:
        scores = stats.fscore()
        print(f"F-score of each pixel, from {stats.count[:, 0, 0].sum():g} images on {size} ranks")
        for row in scores.tolist():
            print(" ".join(f"{value:6.3f}" for value in row))
        best = [divmod(pixel, 8) for pixel in xfscore.select(scores, k=3).tolist()]
        print(f"Best pixels (row, column): {best}")


if __name__ == "__main__":
    main()
