"""ONNX Runtime, which runs .onnx files."""
