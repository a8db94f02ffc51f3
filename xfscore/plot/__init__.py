"""Pictures of a ranking, a search and a table of markers. They need the ``plot`` extra."""

from xfscore.plot._markers import markers
from xfscore.plot._ranking import ranking
from xfscore.plot._search import validation_curve

__all__ = ["markers", "ranking", "validation_curve"]
