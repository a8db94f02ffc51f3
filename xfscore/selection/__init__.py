"""scikit-learn estimators that choose features. They need the ``sklearn`` extra."""

from xfscore._core.extras import require

require("sklearn", "sklearn")

from xfscore.selection._by_forest import SelectByForest  # noqa: E402
from xfscore.selection._by_redundancy import SelectByRedundancy  # noqa: E402
from xfscore.selection._by_score import SelectByScore  # noqa: E402
from xfscore.selection._by_validation import SelectByValidation  # noqa: E402

__all__ = ["SelectByForest", "SelectByRedundancy", "SelectByScore", "SelectByValidation"]
