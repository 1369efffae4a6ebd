"""Which frame names a site, which import a stack works for, and how paths are shown."""

import pytest

from devprof.analysis.stacks import python_code
from devprof.capture.profiles import PythonCall

PACKAGES, STANDARD = "/venv/lib/python3.12/site-packages", "/usr/lib/python3.12"
MAIN, OWN = PythonCall("<module>", "/app/main.py", 30), PythonCall("load", "/app/lib/io.py", 5)
NUMPY, JSON = PythonCall("ones", f"{PACKAGES}/numpy/core.py", 7), PythonCall("loads", f"{STANDARD}/json/api.py", 9)
LAUNCHER, TOOL = PythonCall("<module>", "/venv/bin/tool", 8), PythonCall("run", f"{PACKAGES}/tool/cli.py", 3)


def importing(name):
    return PythonCall(name, None, 0)


@pytest.mark.parametrize(
    ("calls", "site"),
    [
        ([NUMPY, JSON, OWN, MAIN], OWN),
        ([OWN, NUMPY, MAIN], OWN),
        ([PythonCall("__init__", "<string>", 2), MAIN], MAIN),
        ([NUMPY, TOOL, LAUNCHER], TOOL),
        ([NUMPY, LAUNCHER._replace(line=40)], LAUNCHER._replace(line=40)),
        ([importing("json"), JSON], JSON),
    ],
)
def test_the_site_is_the_innermost_own_line(calls, site):
    assert calls[python_code.site_among(calls)] == site


@pytest.mark.parametrize(
    ("calls", "package"),
    [
        ([NUMPY, importing("numpy.core"), importing("cv2"), MAIN], "numpy"),
        ([JSON, importing("json"), importing("_ctypes"), importing("cv2"), MAIN], "cv2"),
        ([importing("re"), importing("json.decoder"), MAIN], "json"),
        ([NUMPY, OWN, importing("lib.io"), MAIN], None),
        ([OWN, importing("lib.io"), MAIN], None),
        ([NUMPY, MAIN], None),
    ],
)
def test_an_import_is_the_innermost_installed_package_inside_the_site(calls, package):
    assert python_code.import_among(calls) == package


def test_paths_are_the_same_wherever_the_program_lies():
    folder = python_code.script_folder([[JSON], [OWN], [NUMPY, OWN, MAIN]])
    sources = [python_code.frame_of(call, folder).source for call in (MAIN, OWN, NUMPY, JSON, LAUNCHER)]
    assert sources == ["main.py:30", "lib/io.py:5", "numpy/core.py:7", "json/api.py:9", "/venv/bin/tool:8"]


def test_a_comprehension_is_a_line_of_its_function():
    inner = OWN._replace(name="<dictcomp>", line=7)
    calls = [NUMPY, inner, inner._replace(name="<listcomp>", line=6), OWN, MAIN]
    assert python_code.without_comprehensions(calls) == [NUMPY, OWN._replace(line=7), MAIN]
