import re
from pathlib import Path

import pytest

from devprof import errors
from devprof.cli.reference import options_page
from devprof.model import Code, Finding, Result
from devprof.report.reference import reference_files

ROOT = Path(__file__).parents[2]
GENERATED = reference_files() | {"options.md": options_page()}


def source_outside(name):
    return "".join(path.read_text() for path in (ROOT / "devprof").rglob("*.py") if not path.match(name))


def error_codes():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.DevprofError)]
    return {kind("cause").code for kind in kinds}


@pytest.mark.parametrize(("name", "text"), GENERATED.items(), ids=GENERATED)
def test_the_generated_docs_are_current(name, text):
    assert (ROOT / "docs" / name).read_text() == text, "run scripts/write-docs"


def test_each_code_is_declared_once_and_is_used():
    assert len(Code.__members__) == len(Code)
    used = set(re.findall(r"\bCode\.(\w+)", source_outside("model/findings.py")))
    assert [code for code in Code if code.name not in used and code not in error_codes()] == []


def test_every_error_has_a_code_of_the_catalogue():
    assert [code for code in error_codes() if "error" not in Code(code).severities] == []


def test_findings_are_made_only_from_the_catalogue():
    assert re.findall(r"\bFinding\(code=[^,]*", source_outside("model/*.py")) == []


def test_a_finding_takes_its_severity_from_the_catalogue():
    assert Finding.of(Code.OVER_BUDGET, "m", bytes=1) == Finding(
        code="over-budget", severity="error", message="m", bytes=1
    )
    assert Finding.of(Code.BUDGET_UNCHECKED, "m", severity="warning").severity == "warning"
    with pytest.raises(ValueError, match="over-budget"):
        Finding.of(Code.OVER_BUDGET, "m", severity="info")


def test_only_an_error_fails_a_result_and_the_worst_comes_first():
    result = Result().adding(Finding.of(Code.EXEC, "m"), Finding.of(Code.TIGHT, "m"))
    assert (result.exit_code, [finding.code for finding in result.findings]) == (0, ["tight", "exec"])
    assert result.adding(Finding.of(Code.GROWTH, "m")).exit_code == 1
    assert result.has(Code.TIGHT) and not result.has(Code.GROWTH)
