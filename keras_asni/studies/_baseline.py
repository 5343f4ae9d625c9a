"""scikit-learn's L2 logistic regression, which the marginalized one is measured against."""

from typing import Any

from sklearn.linear_model import LogisticRegression


def create_l2_logistic(C: float, **options: Any) -> LogisticRegression:
    """scikit-learn 1.10 deprecates `C` for `alpha = 1 / C`, which Colab's version lacks."""
    strength = {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}
    return LogisticRegression(**strength, **options)
