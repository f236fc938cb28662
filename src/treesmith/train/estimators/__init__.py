"""The scikit-learn face of each method."""
