"""The one model representation, and the reference evaluator that defines its meaning."""
