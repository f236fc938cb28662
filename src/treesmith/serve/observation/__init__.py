"""What happens to a request after its reply: value metrics, the shadow and the prediction log."""
