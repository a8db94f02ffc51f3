"""The order of mRMR's picks, from few passes over X.

A feature's quotient is its relevance over its mean |r| with the picks so far. Each |r| counts as at
least ``FLOOR``, so putting ``FLOOR`` for those that are not known bounds the quotient from above.
The next pick is certain once the highest bound is that of a feature whose |r| are all known.

Where few features have a promising bound, only this shortlist is brought up to date, and the rest
wait. What is brought up to date is also correlated with the likeliest next picks, which then need
no pass of their own. The picks are always those of the plain algorithm: a wrong guess costs only
time.
"""

import numpy as np

from xfscore._core.threads import spans
from xfscore._redundancy.correlations import Correlations
from xfscore._select import in_turns

FLOOR = 0.001
# Quotients that differ by less than this share are a tie, which goes to the lower index.
_TIE = 1e-10
# A shortlist of more than this share of the features does not pay.
_SHORTLIST_SHARE = 1 / 3
# The guesses that go with a shortlist, and the new ones that go with a pass over all features.
_MOST_GUESSES, _GUESSES_OF_A_PASS = 64, 8
# A forecast gives the mean |r| of a typical feature the weight of this many picks.
_PRIOR_PICKS = 4
# The shortlist reaches down to this share of the forecast quotient: a straggler costs a pass.
_MARGIN = 0.8
# Correlations that are held at a time.
_HELD = 1 << 21


def pick_features(
    relevance: np.ndarray, k: int, correlations: Correlations, max_correlation: float
) -> list[int]:
    """Up to k of the features with a relevance above 0. Its rows, of shape (K, d), take turns."""
    search = _Search(relevance, k, correlations, max_correlation)
    with np.errstate(over="ignore"):
        while len(search.picks) < k and search.unpicked.any():
            search.pick_next()
    return search.picks


class _Search:
    def __init__(
        self, relevance: np.ndarray, k: int, correlations: Correlations, max_correlation: float
    ) -> None:
        self.relevance, self.k = np.where(relevance > 0, relevance, 0.0), k
        self.correlations, self.max_correlation = correlations, max_correlation
        self.picks: list[int] = []
        self.unpicked = np.count_nonzero(self.relevance, axis=0) > 0
        self.last_row = -1

        # For each feature: with how many of the first picks it has been correlated, the sum of
        # those |r|, and whether one was above max_correlation.
        d = relevance.shape[1]
        self.known = np.zeros(d, np.int64)
        self.total = np.zeros(d)
        self.is_duplicate = np.zeros(d, bool)

        # The features that were last brought up to date, and their r with each guess.
        self.shortlist = np.empty(0, np.int64)
        self.guesses: dict[int, np.ndarray] = {}

    def pick_next(self) -> None:
        while True:
            row, bounds = self._bounds()
            best = int(np.argmax(bounds >= bounds.max() * (1 - _TIE)))
            is_exact = self.known == len(self.picks)
            if is_exact[best]:
                break
            # Whatever could beat the best exact quotient. Without one, the best bound alone.
            bar = bounds[is_exact].max(initial=0.0) or bounds[best]
            self._update(rivals=bounds >= bar * (1 - _TIE))

        if best in self.guesses:
            is_current = is_exact[self.shortlist]
            r = self.guesses.pop(best)[is_current, None]
            self._count(self.shortlist[is_current], r, first=len(self.picks))
        self.picks.append(best)
        self.unpicked[best], self.last_row = False, row

    def _candidates(self) -> np.ndarray:
        distinct = self.unpicked & ~self.is_duplicate
        return distinct if distinct.any() else self.unpicked

    def _bounds(self) -> tuple[int, np.ndarray]:
        """The next row in turn to which a candidate is relevant, and the bounds under it."""
        candidates = self._candidates()
        rows = np.roll(np.arange(len(self.relevance)), -self.last_row - 1).tolist()
        row = next(row for row in rows if self.relevance[row, candidates].any())
        relevance = np.where(candidates, self.relevance[row], 0.0)
        return row, relevance / self._least_redundancy(len(self.picks)) if self.picks else relevance

    def _least_redundancy(self, n_picks: int) -> np.ndarray:
        """A lower bound on each feature's mean |r| with the first ``n_picks`` picks."""
        return (self.total + FLOOR * (n_picks - self.known)) / n_picks

    def _update(self, rivals: np.ndarray) -> None:
        """Brings at least the features in a mask up to date."""
        shortlist, guesses = self._look_ahead(rivals)
        self._change_shortlist(shortlist)
        partners = np.array(self.picks + [guess for guess in guesses if guess not in self.guesses])
        at_a_time = max(min(2 * _MOST_GUESSES, _HELD // len(shortlist)), 1)
        for part in spans(len(partners), at_a_time, int(self.known[shortlist].min())):
            features = shortlist[self.known[shortlist] < part.stop]
            r = self.correlations.between(features, partners[part])
            n_picked = max(len(self.picks) - part.start, 0)
            self._count(features, r[:, :n_picked], first=part.start)
            self.guesses.update(
                zip(partners[part][n_picked:].tolist(), r.T[n_picked:], strict=True)
            )

    def _change_shortlist(self, shortlist: np.ndarray) -> None:
        """Keeps the latest guesses, if their r is known for all of the new shortlist."""
        is_kept = np.isin(self.shortlist, shortlist)
        covers = np.count_nonzero(is_kept) == len(shortlist)
        latest = list(self.guesses)[::-1][: _HELD // len(shortlist)] if covers else []
        self.guesses = {guess: self.guesses[guess][is_kept] for guess in reversed(latest)}
        self.shortlist = shortlist

    def _look_ahead(self, rivals: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """The features to bring up to date, and the likeliest next picks among them."""
        everything = np.flatnonzero(self.unpicked)
        if len(self.picks) == 1 or not self.correlations.multiplies:
            return everything, []
        relevance = np.where(self._candidates(), self.relevance, 0.0)
        # A mean of few |r| is noisy, so it is drawn towards that of a typical feature.
        typical = np.median(self.total[everything] / self.known[everything])
        expected = relevance * (self.known + _PRIOR_PICKS) / (self.total + _PRIOR_PICKS * typical)

        def of_rank(count: int) -> np.ndarray:
            """What each row expects of its last pick, if the rows share ``count`` picks."""
            rank = min(-(-count // len(expected)), expected.shape[1])
            return np.partition(expected, -rank, axis=1)[:, -rank, None]

        horizon = min(self.k - len(self.picks), _MOST_GUESSES)
        bounds = relevance / self._least_redundancy(len(self.picks) + horizon)
        forecast = of_rank(horizon)

        def reaching(bar: np.ndarray) -> np.ndarray:
            return rivals | ((bounds >= bar) & (relevance > 0)).any(axis=0)

        if reaching(forecast).mean() <= _SHORTLIST_SHARE:
            shortlist, n_guesses = reaching(_MARGIN * forecast), min(2 * horizon, _MOST_GUESSES)
            is_listed = np.isin(np.arange(len(rivals)), self.shortlist)
            if is_listed[rivals].all():  # Then the earlier guesses are still of use.
                shortlist &= is_listed
        elif self.correlations.shares_passes:
            shortlist, n_guesses = self.unpicked, _GUESSES_OF_A_PASS
            expected[:, list(self.guesses)] = np.nan
        else:
            return everything, []
        n_guesses = min(n_guesses, _HELD // int(np.count_nonzero(shortlist)))
        guesses = in_turns(np.where(shortlist & (relevance > 0), expected, np.nan), n_guesses)
        return np.flatnonzero(shortlist), guesses.tolist()

    def _count(self, features: np.ndarray, r: np.ndarray, first: int) -> None:
        """Adds the features' r with the picks from number ``first`` on, where it was not known."""
        strength = np.minimum(np.abs(np.nan_to_num(r)), 1.0)
        is_new = first + np.arange(r.shape[1]) >= self.known[features, None]
        self.known[features] += is_new.sum(axis=1)
        self.total[features] += np.maximum(strength, FLOOR).sum(axis=1, where=is_new)
        self.is_duplicate[features] |= (strength > self.max_correlation).any(axis=1)
