"""Hides the values of a program's environment in its saved output, which must still give the same result."""

import contextlib
import os
import re
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.base.text import decode_output
from devprof.capture.folder import METADATA
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import InputError
from devprof.options.request import Request
from devprof.store import run_folder
from devprof.store.masking import masked_result, texts_to_hide

# What the analysis looks for in the output of any program or runner, and on a console.
_ALWAYS_READ = (
    r"^(devprof: .* crc=.*)",
    r"(std::bad_alloc|error while loading shared libraries|Error loading|Error relocating|Killed process \d+)",
    r"^(statistic: .*|inference: .*|blank after loading:.*|layer: \d+ us, \d+ B|outputs \w+: |refused: )",
)
_LONGEST_LINE = 4096
_PRINTED_FILES = ("**/output.txt", "**/console.txt", "wrong-outputs/*.txt")


class OutputMask:
    """Masks the values of a request's environment in output that is read by `patterns`.

    Each byte becomes a star, since the output's length tells whether it was cut. A value stays where it is part of
    what devprof reads from a line, such as the word for a failure.
    """

    def __init__(self, request: Request, patterns: OutputPatterns) -> None:
        self._hidden = list(map(os.fsencode, texts_to_hide(request)))
        own = (patterns.announcement, patterns.comparison, patterns.comparison_detail, patterns.rejection)
        self._patterns = [*_ALWAYS_READ, *filter(None, own)]

    def _reading(self, line: bytes) -> list[list[str | None] | None]:
        """Returns what each pattern takes from a line. A `detail` is only quoted, so it may change."""
        text = decode_output(line[:_LONGEST_LINE])
        return [
            match and [group for at, group in enumerate(match.groups(), 1) if at != match.re.groupindex.get("detail")]
            for match in (re.search(pattern, text) for pattern in self._patterns)
        ]

    def _masked_line(self, line: bytes, part: bytes) -> bytes:
        masked = line.replace(part, b"*" * len(part))
        return masked if masked == line or self._reading(masked) == self._reading(line) else line

    def __call__(self, output: bytes) -> bytes:
        for part in self._hidden:
            if part in output:
                output = b"\n".join(self._masked_line(line, part) for line in output.split(b"\n"))
        return output


def _patterns_beside(file: Path) -> OutputPatterns:
    with contextlib.suppress(InputError):
        return METADATA.load(file.with_name("facts.json")).patterns
    return OutputPatterns()


def mask_saved_output(folder: Path, request: Request) -> None:
    """Masks the values of the request's environment in the output and the results that a job's folder holds."""
    if not texts_to_hide(request):
        return
    for file in [file for pattern in _PRINTED_FILES for file in folder.glob(pattern)]:
        printed = file.read_bytes()
        masked = OutputMask(request, _patterns_beside(file))(printed)
        if masked != printed:
            write_atomically(file, masked)
    for file in list(folder.glob("**/job.json")):
        saved = run_folder.RESULT.load(file)
        if (result := masked_result(saved, request)) != saved:
            run_folder.save_result(file.parent, result)
