"""Says what a file is that was meant as a model, and is none that devprof runs."""

from pathlib import Path

from devprof.errors import InputError

_CONVERT = "Convert it to .tflite or .onnx, which devprof can run; or measure your own program that runs it."
_UNCOMPILED = "Give the .tflite or .onnx file from before it was compiled, which runs on the CPU."
_OTHER_ENGINES = {
    ".pt": "PyTorch",
    ".pth": "PyTorch",
    ".pte": "ExecuTorch",
    ".safetensors": "a Python framework",
    ".pb": "TensorFlow",
    ".h5": "Keras",
    ".keras": "Keras",
    ".mlmodel": "Core ML",
    ".caffemodel": "Caffe",
    ".mnn": "MNN",
    ".litertlm": "LiteRT-LM",
}
_ACCELERATORS = {".rknn": "a Rockchip NPU", ".hef": "a Hailo chip", ".engine": "TensorRT", ".dlc": "a Qualcomm NPU"}


def first_bytes(path: Path) -> bytes:
    """Returns the first 64 bytes of a file, or none if the path is no file."""
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def not_a_model(path: Path) -> InputError | None:
    """Returns the error for a file that is often found under a model's name, such as a web page, or None."""
    start = first_bytes(path)
    if not start:
        return InputError(f"{path} is empty.", "Copy or download it again.")
    if start.startswith(b"version https://git-lfs"):
        return InputError(f"{path} is a Git LFS pointer, and not the model.", "Run `git lfs pull`.")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return InputError(f"{path} is a web page, and not a model.", "Download the raw file.")
    if start.startswith((b"PK\3\4", b"\x1f\x8b")):
        return InputError(f"{path} is an archive, and not a model.", "Unpack it, and give the model inside.")
    return None


def for_another_engine(path: Path) -> InputError | None:
    """Returns the error for a file whose suffix is that of another engine or an accelerator, or None."""
    suffix = path.suffix.lower()
    if not path.is_file():
        return None
    if suffix in _OTHER_ENGINES:
        return InputError(f"{path} is a model for {_OTHER_ENGINES[suffix]}.", _CONVERT)
    if suffix in _ACCELERATORS:
        return InputError(f"{path} is compiled for {_ACCELERATORS[suffix]}.", _UNCOMPILED)
    return None
