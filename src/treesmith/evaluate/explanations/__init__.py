"""SHAP values with feature names and values, and their tables and plots."""

from treesmith.evaluate.explanations.explainer import explain
from treesmith.evaluate.explanations.result import Explanations
from treesmith.model.reasons import Direction, Reason

__all__ = ["Direction", "Explanations", "Reason", "explain"]
