"""Evidence written out in a test, as a board would have sent it."""

import textwrap
import zlib

from devprof.analysis.execution import analyse_execution
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import SavedExecution
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import CodeName, InlineFrame, Names

CLEAN_EXIT = Ending(pid=7, exit_status=0)
PAGE = 4096


def sealed(text):
    """Returns each line as a record, with its mark and checksum."""
    bodies = filter(None, map(str.strip, textwrap.dedent(text).splitlines()))
    return "".join(f"devprof: {body} crc={zlib.crc32(body.encode()):08x}\n" for body in bodies)


def snapshot_text(records, *, phase="run", closing=""):
    """Returns a whole snapshot of these records. With no `phase`, it is that of a process without hooks."""
    total = sum(int(word[4:]) for word in records.split() if word.startswith("rss="))
    moment = f"moment phase={phase}" if phase else ""
    return sealed(records) + sealed(f"{moment}\nsnapshot rss={total} page={PAGE} {closing}")


def profile(paths, sites="", *, pid=7, peak=0, mapped=0, shortened=0, overflowed=0):
    """Returns the profile of one process. `paths` are its stacks by id, such as `main;load`, in the file /bin/app."""
    lines = [f"profile pid={pid} image=1 peak={peak} mapped={mapped} shortened={shortened} overflowed={overflowed}"]
    lines += [sites, "file id=1 build= path=/bin/app"]
    for number, path in paths.items():
        calls = ",".join(f"1:{zlib.crc32(function.encode()):x}" for function in reversed(path.split(";")))
        lines.append(f"stack id={number} kind=0 calls={calls}")
    return sealed("\n".join([*lines, "profile-end"]))


def names_for(paths):
    """Returns the names for the stacks of `profile`. The function `load` is at the line src/load.c:1."""
    calls = {}
    for function in ";".join(paths.values()).split(";"):
        address = zlib.crc32(function.encode())
        line = InlineFrame(function=function, source=f"src/{function}.c:1")
        calls[address] = CodeName(address=address, symbol=function, function=function, frames=(line,))
    return Names(calls={"/bin/app": calls})


def site(moment, stack, size, blocks=1, *, new=0):
    """Returns the line of a site record."""
    return f"site moment={moment} stack={stack} bytes={size} blocks={blocks} new={new}\n"


def execution(ending=CLEAN_EXIT, names=None, **given):
    """Returns a saved execution. Each keyword goes to the evidence or to the metadata, whichever has it."""
    evidence = {key: given.pop(key) for key in list(given) if key in Evidence.__struct_fields__}
    return SavedExecution(JobMetadata(**given), Evidence(ending=ending, **evidence), names or Names())


def analyse(**given):
    return analyse_execution(execution(**given))


def finding_of(result, code):
    (found,) = [finding for finding in result.findings if finding.code == code]
    return found


def codes_of(result):
    return {finding.code for finding in result.findings}
