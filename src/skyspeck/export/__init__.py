"""ONNX and INT8."""
