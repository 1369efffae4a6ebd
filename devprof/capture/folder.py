"""The folder that keeps one execution: all that its result is worked out from. See docs/formats.md."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from devprof.base.documents import MOST_BYTES, FillIn, StoredFile
from devprof.base.files import read_limited, write_file
from devprof.base.text import decode_output
from devprof.capture.evidence import Evidence
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import Names
from devprof.capture.older_formats import metadata_to_format_2
from devprof.model import comparison

Stream = Literal["output", "capture", "peak", "peaks", "console", "stacks", "timeline", "endings"]
# The field of `Evidence` for each stream.
_FIELDS: dict[Stream, str] = {stream: stream for stream in get_args(Stream)}
_FIELDS |= {"peak": "snapshot", "peaks": "further_snapshots"}

# Where an execution's folder keeps the program's layer dumps, and the list of their order inside that.
DUMPS, DUMP_ORDER = "debug", comparison.DUMP_ORDER
# What each stack held, with its frames named. Unlike the rest, it is worked out from the evidence.
STACKS_FILE = "stacks.json"

METADATA = StoredFile("file of metadata", JobMetadata, (FillIn(metadata_to_format_2),))
NAMES = StoredFile("file of names", Names, is_compact=True)
EVIDENCE = StoredFile("file of evidence", Evidence)


class SavedExecution(NamedTuple):
    """The contents of an execution's folder."""

    metadata: JobMetadata
    evidence: Evidence
    names: Names


class ExecutionFolder:
    """The folder of one execution.

    The metadata are written first, and the streams as they arrive. `evidence.json` comes last, and marks it whole.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def _stream_path(self, stream: Stream) -> Path:
        return self.path / f"{stream}.txt"

    def _files(self) -> list[Path]:
        names = ("evidence.json", "names.json", "facts.json", STACKS_FILE)
        return [*(self.path / name for name in names), *map(self._stream_path, get_args(Stream))]

    def clear(self) -> None:
        """Removes what an earlier attempt left, which would pass for this one's."""
        for file in self._files():
            file.unlink(missing_ok=True)

    def copy_to(self, destination: Path) -> None:
        """Copies the execution, with the file that marks it whole last."""
        for file in reversed(self._files()):
            if file.exists():
                destination.mkdir(parents=True, exist_ok=True)
                write_file(destination / file.name, file.read_bytes())

    def begin(self, metadata: JobMetadata) -> None:
        self.clear()
        METADATA.save(self.path / "facts.json", metadata)

    def keep(self, stream: Stream, data: bytes) -> None:
        write_file(self._stream_path(stream), data)

    def finish(self, evidence: Evidence, names: Names) -> None:
        """Saves the names and the evidence, apart from its streams, which `keep` has saved already."""
        NAMES.save(self.path / "names.json", names)
        EVIDENCE.save(self.path / "evidence.json", replace(evidence, **dict.fromkeys(_FIELDS.values(), "")))

    @property
    def is_whole(self) -> bool:
        return (self.path / "evidence.json").is_file()

    def _text(self, stream: Stream) -> str:
        path = self._stream_path(stream)
        if not path.exists():
            return ""
        return decode_output(read_limited(path, MOST_BYTES, "file of evidence"))

    def load(self) -> SavedExecution:
        streams = {field: self._text(stream) for stream, field in _FIELDS.items()}
        evidence = replace(EVIDENCE.load(self.path / "evidence.json"), **streams)
        return SavedExecution(METADATA.load(self.path / "facts.json"), evidence, NAMES.load(self.path / "names.json"))
