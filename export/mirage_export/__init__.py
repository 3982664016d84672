"""Conversion of trained networks to ONNX and to TensorRT engines."""

# It lives in the runtime, because Protector("tensorrt") builds on first use.
from mirage_sdk import build_engine

__all__ = ["build_engine"]
