"""The parts of a document that are words: verdicts, paragraphs, advice and quoted output."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from devprof.base.text import one_line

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
        return self.text


class Headline(Struct, frozen=True):
    """The start of a chapter: its subject, the verdict on that, and the notes that qualify the verdict.

    A page draws `share_used`, the part of the limit that is needed, as a gauge. Its index puts `tag` on the card.
    """

    subject: str
    verdict: Verdict
    notes: Sequence[Paragraph] = ()
    share_used: float | None = None
    tag: str = ""


class Advice(Struct, frozen=True):
    """One thing to do or to know. It has a `heading` of its own, or else the `code` of the finding that it is.

    Any lines of `text` after the first are quoted as they are.
    """

    severity: Literal["error", "warning", "saving", "info"]
    text: str
    heading: str = ""
    code: str = ""


class AdviceList(Struct, frozen=True):
    """A list of advice or of findings."""

    items: Sequence[Advice]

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
    def wording(self) -> str:
        return ""
