"""The bundled example, `tinynet.prj`, and its numpy reference."""
