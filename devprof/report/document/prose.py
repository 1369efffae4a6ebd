"""The parts of a document that are words: verdicts, paragraphs, advice and quoted output."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from devprof.base.text import listing, one_line

Tone = Literal["good", "bad", "unsure"]


def plain(text: object, limit: int = 2000) -> str:
    """Returns text from a user or a board as one line, with nothing in it that a display would act on."""
    return one_line(str(text), limit)


class Verdict(NamedTuple):
    """A result in a word or two. `sentence` backs it up, and may be empty.

    If that `begins_with_a_name`, such as a function's, its first letter must stay as it is.
    """

    word: str
    tone: Tone
    sentence: str
    begins_with_a_name: bool = False

    @property
    def as_sentence(self) -> str:
        """The sentence as it stands alone, with a capital and a full stop."""
        if not self.sentence:
            return ""
        if self.begins_with_a_name:
            return f"{self.sentence}."
        return f"{self.sentence[0].upper()}{self.sentence[1:]}."


class Paragraph(Struct, frozen=True):
    """A sentence or a few, after a `label` if there is one. Unless it is quiet, it stands out.

    A terminal does not wrap one that is to stay on `one_line`, where grep finds it whole.
    """

    text: str
    tone: Tone | Literal["quiet"] = "quiet"
    label: str = ""
    one_line: bool = False

    @property
    def wording(self) -> str:
        """Its text, unless a label marks that as somebody else's words."""
        return "" if self.label else self.text


class Headline(Struct, frozen=True):
    """The start of a chapter: its subject, the verdict on that, and the notes that qualify the verdict.

    A page draws `share_used`, the part of the limit that is needed, as a gauge. Its index puts `tag` on the card.
    """

    subject: str
    verdict: Verdict
    notes: Sequence[Paragraph] = ()
    share_used: float | None = None
    tag: str = ""

    @property
    def about(self) -> str:
        """All that follows the verdict's word on its line."""
        return ": ".join(filter(None, (plain(self.subject), plain(self.verdict.sentence))))


class Advice(Struct, frozen=True):
    """One thing to do or to know. It has a `heading` of its own, or else the `code` of the finding that it is.

    Any lines of `text` after the first are quoted as they are. A `command` can be pasted into a shell.
    """

    severity: Literal["error", "warning", "saving", "info"]
    text: str
    heading: str = ""
    code: str = ""
    command: str | None = None


class AdviceList(Struct, frozen=True):
    """A list of advice or of findings, the gravest first. `omission` names those that were cut from it."""

    items: Sequence[Advice]
    omission: str = ""

    @property
    def length(self) -> int:
        return len(self.items)

    def at_most(self, count: int) -> "AdviceList":
        """Returns the list with its first `count` items, and with all errors."""
        later = self.items[count:]
        kept = [*self.items[:count], *(item for item in later if item.severity == "error")]
        names = [plain(item.code or item.heading, 60) for item in later if item.severity != "error"]
        omission = f"Not shown: {listing(list(dict.fromkeys(names)), 5)}" if names else ""
        return AdviceList(kept, omission)

    @property
    def wording(self) -> str:
        return "\n".join(item.text for item in self.items)


class Drawing(Struct, frozen=True):
    """A picture made of characters of one width."""

    lines: Sequence[str]

    @property
    def wording(self) -> str:
        return "\n".join(self.lines)


class Output(Struct, frozen=True):
    """Lines that a program printed. Their words are not the report's, so no term in them is explained."""

    lines: Sequence[str]

    @property
    def length(self) -> int:
        return len(self.lines)

    def at_most(self, count: int) -> "Output":
        """Returns the last `count` lines."""
        return Output(self.lines[-count:])

    @property
    def wording(self) -> str:
        return ""


class Commands(Struct, frozen=True):
    """Commands that can be pasted into a shell. Only a terminal shows them."""

    commands: Sequence[str]

    @property
    def wording(self) -> str:
        return ""
