"""Feature importance, SHAP explanations and statistical comparison of models."""

from importlib import import_module
from typing import TYPE_CHECKING

from treesmith.extras import require_extra

if TYPE_CHECKING:
    from treesmith.evaluate.comparison.bootstrap import paired_bootstrap
    from treesmith.evaluate.comparison.candidates import Candidate
    from treesmith.evaluate.comparison.cross_validation import compare
    from treesmith.evaluate.comparison.result import Comparison
    from treesmith.evaluate.comparison.rule import Rule
    from treesmith.evaluate.comparison.significance import corrected_t_test
    from treesmith.evaluate.explanations import Explanations, Reason, explain
    from treesmith.evaluate.importances import Importances, importance, permutation_importance

# Each name is imported on first use, so that it needs only its own optional dependencies.
_MODULES = {
    "Candidate": "comparison.candidates",
    "Comparison": "comparison.result",
    "Explanations": "explanations",
    "Importances": "importances",
    "Reason": "explanations",
    "Rule": "comparison.rule",
    "compare": "comparison.cross_validation",
    "corrected_t_test": "comparison.significance",
    "explain": "explanations",
    "importance": "importances",
    "paired_bootstrap": "comparison.bootstrap",
    "permutation_importance": "importances",
}
_DEPENDENCIES = {"compare": ("sklearn", "scipy"), "paired_bootstrap": ("scipy",)}

__all__ = [
    "Candidate",
    "Comparison",
    "Explanations",
    "Importances",
    "Reason",
    "Rule",
    "compare",
    "corrected_t_test",
    "explain",
    "importance",
    "paired_bootstrap",
    "permutation_importance",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("train", *_DEPENDENCIES.get(name, ()))
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
