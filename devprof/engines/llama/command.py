"""Makes the command line and the prompt for a run. The flags differ between builds, so the build's help chooses."""

import itertools
import re
from collections.abc import Iterator, Sequence

from devprof.engines.llama.hyperparameters import Hyperparameters
from devprof.engines.llama.settings import GENERATED_TOKENS, RunSettings
from devprof.errors import InputError

_TEXT = (
    "the board on the table has a small camera and it can see the road but it does not have much memory so we want to "
    "know if this model will fit there and what we can do when it does not"
)
# What marks the start of a word in the two kinds of vocabulary.
_SPACES = ("\u0120", "\u2581")
# The level from which builds that have named levels log the sizes of their buffers.
_LOG_LEVEL = "4"


class Help:
    """The flags that a build lists in its help."""

    def __init__(self, text: str, program: str) -> None:
        self._text, self._program = text, program

    def has(self, flag: str) -> bool:
        return re.search(rf"^(?:-[\w-]+, +)*{flag}(?![\w-])", self._text, re.MULTILINE) is not None

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self._text) is not None

    def choose(self, setting: str, *spellings: str) -> list[str]:
        """Returns the words of the first spelling whose flag the build has, or raises InputError."""
        for words in map(str.split, spellings):
            if self.has(words[0]):
                return words
        raise InputError(f"This {self._program} has no flag for {setting}.", "Leave that out, or use a newer build.")

    def check_program(self) -> None:
        """Refuses a program that does not complete one prompt and end."""
        hint = "Give llama.cpp's llama-completion with --engine-program, or llama-cli from a build that has none."
        if not (self.has("--ctx-size") and self.has("--model")):
            said = self._text.strip().partition("\n")[0][:200] or "nothing"
            raise InputError(f"{self._program} does not answer --help as llama.cpp does. It says: {said}", hint)
        if self.has("--port") or self.has("--show-timings") or not self.has("--no-display-prompt"):
            raise InputError(f"{self._program} does not complete one prompt and end.", hint)


def _flash_attention(is_on: bool, flags: Help) -> list[str]:
    if flags.mentions(r"--flash-attn \[?on\|off"):
        return [] if is_on else ["--flash-attn", "off"]
    return flags.choose("flash attention", "--flash-attn") if is_on else []


def memory_arguments(settings: RunSettings, flags: Help) -> Iterator[str]:
    """Yields the arguments that decide memory, where they are not the build's defaults."""
    yield from ("--ctx-size", str(settings.context), "--ubatch-size", str(settings.ubatch))
    if settings.ubatch > 2048:  # the default of the batch, which limits it
        yield from ("--batch-size", str(settings.ubatch))
    if settings.cache_type != "f16":
        yield from ("--cache-type-k", settings.cache_type, "--cache-type-v", settings.cache_type)
    yield from _flash_attention(settings.flash_attention, flags)
    if not settings.mmap:
        yield from flags.choose("mmap=false", "--load-mode none", "--no-mmap")
    if not settings.repack:
        yield from flags.choose("repack=false", "--no-repack")
    if settings.swa_full and flags.has("--swa-full"):  # before that flag, every cache was full
        yield "--swa-full"


def run_arguments(flags: Help, threads: int, *, until_stopped: bool) -> Iterator[str]:
    """Yields the arguments for a run that uses only the CPU, downloads nothing, and gives the same text each time."""
    yield from ("--threads", str(threads), "--temp", "0", "--seed", "1", "--ignore-eos", "--no-display-prompt")
    yield from ("--n-predict", "-1" if until_stopped else str(GENERATED_TOKENS))
    optional = ["--offline", "--no-conversation", "--device none", "--perf", "--special"]
    if until_stopped:
        optional.append("--context-shift")
    if flags.mentions(rf"- {_LOG_LEVEL}: "):
        optional.append(f"--verbosity {_LOG_LEVEL}")
    for words in map(str.split, optional):
        if flags.has(words[0]):
            yield from words


def settings_among(arguments: Sequence[str]) -> Sequence[str]:
    """Returns those of a run's arguments that a user needs for the same memory: from the context to the threads."""
    return arguments[arguments.index("--ctx-size") : arguments.index("--threads") + 2]


def prompt_of(model: Hyperparameters, tokens: int) -> bytes:
    """Returns a prompt of so many tokens, with no tokenizer: of words that are one token each, or of a special one."""
    vocabulary = model.strings("tokens")
    known = {word for word in set(_TEXT.split()) if any(f"{space}{word}".encode() in vocabulary for space in _SPACES)}
    words = [f" {word}".encode() for word in _TEXT.split()]
    if len(known) < len(set(_TEXT.split())):
        # A vocabulary that lacks common words may not be able to build the others from their letters.
        words = [model.special_token() or b" a"]
    return b"".join(itertools.islice(itertools.cycle(words), tokens))
