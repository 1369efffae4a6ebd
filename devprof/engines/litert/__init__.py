"""LiteRT, which runs .tflite files."""
