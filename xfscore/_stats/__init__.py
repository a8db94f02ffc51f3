"""The public statistics classes, each a thin holder of a `State`."""
