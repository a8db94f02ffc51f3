"""Scores of terms, and of any other feature that is a non-negative count or strength.

A term is present in a row where X is above 0. For a term and a class, A counts the class's rows
with the term, B the other rows with it, C the class's rows without it and D the other rows without
it; df = A + B. Logarithms are natural. A term in no row scores 0, except in `term_entropy`.
`xfscore.CountStats` gives all of these scores from one pass.
"""

from xfscore._scores.terms import (
    chi_square,
    correlation_coefficient,
    detection_f1,
    document_frequency,
    expected_cross_entropy,
    information_gain,
    mutual_information,
    term_entropy,
    term_frequency,
    tfidf,
)

__all__ = [
    "chi_square",
    "correlation_coefficient",
    "detection_f1",
    "document_frequency",
    "expected_cross_entropy",
    "information_gain",
    "mutual_information",
    "term_entropy",
    "term_frequency",
    "tfidf",
]
