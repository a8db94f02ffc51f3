"""Keeps an oracle's results, which the backends of a test all ask for."""

import pickle
from copy import deepcopy
from functools import wraps


def remembered(oracle):
    results = {}

    @wraps(oracle)
    def ask(*arguments, **options):
        key = pickle.dumps((arguments, options))
        if key not in results:
            results[key] = oracle(*arguments, **options)
        return deepcopy(results[key])

    return ask
