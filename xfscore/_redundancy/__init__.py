"""Picking features one by one, each for what it adds to those before it."""
