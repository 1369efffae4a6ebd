"""The JUnit file keeps to the rules by which Jenkins's xUnit plugin accepts one."""

from xml.etree import ElementTree

from msgspec.structs import replace
from report.samples import MIB, RADIO

from devprof import api
from devprof.errors import LinkLost
from devprof.model import Code, Finding, JobMemory, Run

# For each element: the children that it may have, the attributes that it needs, and any others that it may have.
RULES = {
    "testsuites": ({"testsuite"}, set(), {"name", "time", "tests", "failures", "errors"}),
    "testsuite": ({"properties", "testcase"}, {"name", "tests", "failures", "errors"}, {"time", "skipped"}),
    "properties": ({"property"}, set(), set()),
    "property": (set(), {"name", "value"}, set()),
    "testcase": ({"failure", "error", "skipped", "system-out", "system-err"}, {"name"}, {"time", "classname"}),
    "failure": (set(), set(), {"type", "message"}),
    "error": (set(), set(), {"type", "message"}),
    "system-out": (set(), set(), set()),
}
FARM = Run(
    command="farm",
    results=(
        RADIO,
        replace(RADIO, job=JobMemory(rss_bytes=99 * MIB)).adding(Finding.of(Code.OVER_BUDGET, "Too much.")),
        replace(RADIO, target="down").failing(LinkLost("No answer."), "connect"),
    ),
)


def test_each_element_has_only_what_the_schema_allows():
    elements = list(ElementTree.fromstring(api.report(FARM, "junit")).iter())
    assert {element.tag for element in elements} == set(RULES)
    for element in elements:
        children, needed, optional = RULES[element.tag]
        assert {child.tag for child in element} <= children, element.tag
        assert needed <= set(element.attrib) <= needed | optional, element.tag


def test_each_figure_is_named_after_its_test_case():
    suite = ElementTree.fromstring(api.report(FARM, "junit")).find("testsuite")
    figures = {item.get("name"): int(item.get("value")) for item in suite.iterfind("properties/property")}
    peaks = [figures[f"{case.get('name')}/peak-rss-bytes"] for case in suite.iterfind("testcase")]
    assert peaks == [12 * MIB, 99 * MIB, 12 * MIB]
