"""The Open Inference Protocol: its messages, tensor encodings and errors."""
