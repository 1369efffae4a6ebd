"""Reports, made from a saved run alone. `summary` and `tables` decide what is said; one module a format says it."""

FORMATS = ("text", "html", "markdown", "csv", "junit", "lava")
