"""The manual's page of commands and options, generated from what `--help` shows."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from devprof.cli.dispatch import cli
from devprof.options.commands import Diff, FarmPlan
from devprof.options.measurement import Measurement, Subject
from devprof.options.option import options_in

# An option as `--help` lists it: how it is written, and what it does.
_Help = tuple[str, str]

_HEADING = """\
# Commands and options

<!-- scripts/write-docs makes this page from devprof/cli/ and devprof/options/. -->

`devprof COMMAND --help` prints the same text for one command. Sizes are binary: `64M`, `64MB` and `64MiB` are
the same."""
_PLAN_KEYS = """\
## Keys of a plan

In a [farm's plan](farms.md), these keys do what the option beside them does. That page has the keys that name a job's
program and its targets."""


def _commands(group: click.Group, parent: click.Context) -> Iterator[click.Context]:
    """Yields a context for each command, also those inside a group such as `targets`."""
    for name, command in group.commands.items():
        context = click.Context(command, parent, name)
        if isinstance(command, click.Group):
            yield from _commands(command, context)
        else:
            yield context


def _options(context: click.Context) -> list[_Help]:
    options = [parameter for parameter in context.command.params if isinstance(parameter, click.Option)]
    return [record for option in options if (record := option.get_help_record(context))]


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _meaning(text: str) -> str:
    """Returns a help text with its remarks in brackets as sentences, and its flags as code."""
    text = re.sub(r"\s*\[(\w)([^\[\]]*)\]", lambda match: f" {match[1].upper()}{match[2]}.", text)
    return re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", text).strip()


def _options_table(options: Iterable[_Help]) -> str:
    return _table(("Option", "Meaning"), ((f"`{written}`", _meaning(text)) for written, text in options))


def _section(context: click.Context, shared: list[_Help]) -> Iterator[str]:
    description, _, examples = inspect.cleandoc(context.command.help or "").partition("\b")
    usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
    yield f"## {context.command_path}"
    yield description.strip()
    yield "\n".join(["```sh", f"# {usage}", *map(str.strip, examples.strip().splitlines()[1:]), "```"])
    if own := [option for option in _options(context) if option not in shared]:
        yield _options_table(own)
    flags = [re.findall(r"--[a-z-]+", written)[0] for written, text in _options(context) if (written, text) in shared]
    yield f"[Shared options](#shared-options): {', '.join(f'`{flag}`' for flag in flags)}."


def _plan_keys() -> Iterator[tuple[str, ...]]:
    for option in (*options_in(Subject), *options_in(Measurement)):
        flag = f"`{option.flag}`" if option.commands else option.help
        yield f"`{option.plan_key}`", flag, "A job, or the plan for all its jobs" if option.plan_wide else "A job"
    yield f"`{Diff.max_growth.plan_key}`", f"`{Diff.max_growth.flag}` of `diff`", "The plan"
    for option in options_in(FarmPlan):
        yield f"`{option.plan_key}`", option.help, "The plan"


def options_page() -> str:
    """Returns the text of docs/options.md."""
    contexts = list(_commands(cli, click.Context(cli, info_name="devprof")))
    uses = Counter(option for context in contexts for option in _options(context))
    shared = [option for option, count in uses.items() if count > 1]
    summaries = [
        (f"[`{path.removeprefix('devprof ')}`](#{path.replace(' ', '-')})", context.command.get_short_help_str(200))
        for context in contexts
        for path in [context.command_path]
    ]
    parts = [
        _HEADING,
        _table(("Command", "What it does"), summaries),
        "## Shared options",
        _options_table(shared),
        *(part for context in contexts for part in _section(context, shared)),
        _PLAN_KEYS,
        _table(("Key", "Option", "Where it goes"), _plan_keys()),
    ]
    return "\n\n".join(parts) + "\n"
