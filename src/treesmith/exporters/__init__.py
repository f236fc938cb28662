"""An Ensemble in other forms: portable C for devices, and ONNX."""
