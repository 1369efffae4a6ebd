"""The bundled example, `tinynet.prj`, and its numpy reference."""

from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent / "tinynet.prj"
