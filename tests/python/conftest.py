import sys

import pytest
from support.systems import python_of

KNOWN_VERSIONS = [f"3.{minor}" for minor in range(9, 15)]


@pytest.fixture(params=["own", *(pytest.param(version, marks=pytest.mark.matrix) for version in KNOWN_VERSIONS)])
def python(request):
    """The interpreter that runs the tests, and in the matrix each version that the hooks know."""
    return sys.executable if request.param == "own" else python_of(request.param)
