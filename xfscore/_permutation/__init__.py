"""`permutation_test`: the shuffles of y, their scores, and the count of the extreme ones."""
