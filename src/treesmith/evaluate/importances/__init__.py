"""Feature importance by permutation, SHAP values, split gain or split count."""

from treesmith.evaluate.importances.methods import importance
from treesmith.evaluate.importances.permutation import permutation_importance
from treesmith.evaluate.importances.result import Importances

__all__ = ["Importances", "importance", "permutation_importance"]
