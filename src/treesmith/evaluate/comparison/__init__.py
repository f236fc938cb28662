"""Statistical comparison of estimators or trained models against a baseline."""
