"""Speed and memory of xfscore beside its peers: ``python -m benchmarks --help``."""
