"""scikit-learn's logistic regression, asked for in the words of whichever release is installed.

Release 1.10 replaces `C` by its inverse, `alpha`, and the solver liblinear by solvers of its own.
"""

from typing import Any


def _regression(c: float, old_solver: str, new_solver: str, **settings: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    if hasattr(LogisticRegression(), "alpha"):
        return LogisticRegression(alpha=1 / c, solver=new_solver, **settings)
    return LogisticRegression(C=c, solver=old_solver, **settings)


def l2_regression(c: float, **settings: Any) -> Any:
    """Return an unfitted model that shrinks all its weights. The smaller `c`, the stronger the penalty."""
    return _regression(c, "newton-cholesky", "newton-cholesky", **settings)


def l1_regression(c: float, **settings: Any) -> Any:
    """Return an unfitted model that sets weak weights to zero. The smaller `c`, the stronger the penalty."""
    return _regression(c, "liblinear", "auto", l1_ratio=1, **settings)
