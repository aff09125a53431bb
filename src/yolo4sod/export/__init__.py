"""ONNX files: writing, checking, quantising and opening them."""
