"""Folds scikit-learn's preprocessing steps into the trees that follow them."""
