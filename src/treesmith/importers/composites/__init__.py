"""Whole models: several tree models, and what combines or calibrates their scores.

`estimators` imports scikit-learn's meta-estimators, and `averages` lists of models, which need no
library. Both compute on symbolic values, and `merging` turns the result into one Ensemble.
"""
