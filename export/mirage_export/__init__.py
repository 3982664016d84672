"""Conversion of trained networks to ONNX and to TensorRT engines."""
