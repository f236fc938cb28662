"""Exact path-dependent TreeSHAP (Lundberg et al., 2020): the tables for codegen/shap/."""
