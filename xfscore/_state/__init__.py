"""Sums that grow batch by batch, as a plain value, and their ways to files, Dask and ranks."""
