"""Arrays and devices, the forms of X and of its rows, and threads."""
