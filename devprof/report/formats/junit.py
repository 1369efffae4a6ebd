"""The report for a CI server: JUnit XML, with a test case for each result."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from devprof.base.text import printable
from devprof.model import Result, Run
from devprof.model.verdicts import Verdict
from devprof.report.content import exports, summary
from devprof.report.content.names import stable_name
from devprof.report.content.outcome import outcome_of, untold_failure
from devprof.report.content.verdict import verdict_of
from devprof.report.document.prose import plain


def _problem(result: Result) -> Element:
    """Returns a failure for a failed check, or an error for a build or a board that did not work."""
    messages = [plain(finding.message) for finding in summary.errors(result)]
    if not messages:
        messages = [result.status]
    tag = "error" if result.error else "failure"
    element = Element(tag, message=messages[0], type=result.status)
    element.text = "\n".join(messages)
    return element


def _headline(result: Result) -> str:
    verdict = verdict_of(result)
    return plain(f"{verdict.word} {verdict.sentence}").strip()


def _system_out(result: Result) -> str:
    lines = [_headline(result)]
    if notice := summary.emulation_notice(result):
        lines.append(notice)
    for finding in result.findings:
        lines.append(f"{finding.code}: {finding.message}")
    if result.run and result.run.output:
        lines.append(result.run.output)
    return printable("\n".join(lines))


def _case_name(result: Result, command: str) -> str:
    return stable_name(result) or plain(command)


def _properties(run: Run) -> Element:
    """Returns every result's figures. The schema allows none inside a test case, so each of several gives its name."""
    properties = Element("properties")
    for result in run.results:
        prefix = f"{_case_name(result, run.command)}/" if len(run.results) > 1 else ""
        for total in exports.totals(result):
            SubElement(properties, "property", name=f"{prefix}{total.key}-bytes", value=str(total.bytes))
    return properties


def _test_case(result: Result, command: str) -> Element:
    seconds = 0.0
    if result.run and result.run.seconds:
        seconds = result.run.seconds
    case = Element(
        "testcase",
        classname=plain(result.target or "devprof"),
        name=_case_name(result, command),
        time=f"{seconds:.3f}",
    )
    if result.exit_code:
        case.append(_problem(result))
    elif outcome_of(result) is not Verdict.PASS:
        SubElement(case, "skipped", message=_headline(result))
    SubElement(case, "system-out").text = _system_out(result)
    return case


def render(run: Run) -> str:
    cases = [_test_case(result, run.command) for result in run.results]
    if failure := untold_failure(run):
        cases.append(Element("testcase", classname="devprof", name="the whole run", time="0.000"))
        SubElement(cases[-1], "error", message=plain(failure), type="incomplete")

    def count(tag: str) -> str:
        return str(sum(case.find(tag) is not None for case in cases))

    counts = {"tests": str(len(cases)), "errors": count("error"), "failures": count("failure")}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, skipped=count("skipped"), name=f"devprof {plain(run.command)}")
    suite.extend([_properties(run), *cases])
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"
