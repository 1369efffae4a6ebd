"""Evidence written out in a test, as a board would have sent it."""

import textwrap
import zlib

from devprof.analysis.execution import analyse_execution
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import SavedExecution
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import Names

CLEAN_EXIT = Ending(pid=7, exit_status=0)


def sealed(text):
    """Each line as a record, with its mark and checksum."""
    bodies = filter(None, map(str.strip, textwrap.dedent(text).splitlines()))
    return "".join(f"devprof: {body} crc={zlib.crc32(body.encode()):08x}\n" for body in bodies)


def execution(ending=CLEAN_EXIT, names=None, **given):
    """Each keyword goes to the evidence or to the metadata, whichever has it."""
    evidence = {key: given.pop(key) for key in list(given) if key in Evidence.__struct_fields__}
    return SavedExecution(JobMetadata(**given), Evidence(ending=ending, **evidence), names or Names())


def analyse(**given):
    return analyse_execution(execution(**given))


def finding_of(result, code):
    (found,) = [finding for finding in result.findings if finding.code == code]
    return found


def codes_of(result):
    return {finding.code for finding in result.findings}
