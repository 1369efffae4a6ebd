"""Makes click's options of the declarations in `devprof.options`, and holds those that only the command line has.

click turns text into numbers here, and checks nothing: the API does that, for plans and scripts too.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from devprof.errors import InputError
from devprof.options.measurement import Measurement, Subject
from devprof.options.option import Option, ValueType, options_in

if TYPE_CHECKING:
    from devprof.options.request import Request

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(readable=False)
_KEEP_ONE = "Keep one of them."


class _SingleValued(click.Option):
    """An option that is refused if it is given twice with different values, of which click would keep the last."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        self.multiple = True  # so that the parser gathers every value
        try:
            super().add_to_parser(parser, ctx)
        finally:
            self.multiple = False

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        if self.name in opts:
            first, *others = dict.fromkeys(opts[self.name])
            if others and not ctx.resilient_parsing:
                if self.secondary_opts:
                    raise InputError(f"Both {self.opts[0]} and {self.secondary_opts[0]} were given.", _KEEP_ONE)
                raise InputError(f"{self.opts[-1]} was given twice, as {first!r} and as {others[0]!r}.", _KEEP_ONE)
            opts = {**opts, self.name: first}
        return super().handle_parse_result(ctx, opts, args)


def single(*names: str, **settings: Any) -> Callable[[F], F]:
    """Returns a decorator like `click.option`, for an option that has one value."""
    return click.option(*names, cls=_SingleValued, **settings)


class _UncheckedChoice(click.Choice[str]):
    """A choice whose words click lists and completes, and leaves to the option's own check."""

    case_sensitive = True

    def __init__(self, words: Callable[[], tuple[str, ...]]) -> None:
        self._words = words

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._words()

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


class _UncheckedNumber(click.ParamType[Any]):
    """A number. Text that is none is passed on, for the option's own check to refuse."""

    def __init__(self, kind: type) -> None:
        self.name, self._kind = "integer" if kind is int else "number", kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with contextlib.suppress(ValueError):
            return self._kind(value)
        return value


def _click_type(value_type: ValueType) -> "click.ParamType[Any]":
    if value_type.words:
        return _UncheckedChoice(value_type.words)
    if value_type.written in (int, float):
        return _UncheckedNumber(value_type.written)
    return PATH if value_type.is_path else click.STRING


def flag(option: Option[Any, Any], *short_names: str, command: str = "", **settings: Any) -> Callable[[F], F]:
    """Returns a decorator that gives a command the flag of a declared option. `settings` are click's."""
    name, text = option.flag, option.help_in.get(command, option.help)
    if type(option.fallback) in (int, float):
        text += f"  [default: {option.fallback:g}]"
    if option.value_type.written is bool:
        name += f"/--no-{name[2:]}" if option.default or option.fallback else ""
        settings["is_flag"] = True
    else:
        settings |= {"type": _click_type(option.value_type), "metavar": option.metavar}
    names = (*short_names, name, option.keyword)
    if option.value_type.repeated:
        return click.option(*names, multiple=True, help=text, **settings)
    return single(*names, default=option.default, show_default=bool(option.default), help=text, **settings)


def _together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def declared_in(declarations: type) -> Callable[[F], F]:
    """Returns a decorator that gives a command the flags of a class in `devprof.options.commands`."""
    return _together(*map(flag, options_in(declarations)))


def of_measurement(command: str) -> Callable[[F], F]:
    """Returns a decorator that gives a command each option of a measurement that is declared to belong to it."""
    declared = (*options_in(Subject), *options_in(Measurement))
    return _together(*(flag(option, command=command) for option in declared if command in option.commands))


def target_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Returns the names of the targets that begin with what was typed, for shell completion."""
    from devprof.target import list_targets

    return [name for name in list_targets() if name.startswith(typed)]


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show every table and finding, and explain the terms.")
targets = click.option(
    "-t",
    "--target",
    "targets",
    multiple=True,
    shell_complete=target_names,
    help="The targets, each a name, a TOML file or a URL; may be repeated.  [default: this machine]",
)
target = single(
    "-t",
    "--target",
    shell_complete=target_names,
    help="One target: a name, a TOML file or a URL.  [default: this machine]",
)
program = click.argument("words", nargs=-1, type=PATH, metavar="[PROJECT | MODEL | PROGRAM] [-- ARGS]")


def typed_flags(*, besides: tuple[str, ...]) -> list[str]:
    """Returns the flags that the user gave the present command, but for those whose keywords are in `besides`."""
    context = click.get_current_context()
    return [
        parameter.opts[-1]
        for parameter in context.command.params
        if isinstance(parameter, click.Option)
        and parameter.name not in (*besides, "as_json", "verbose", "debug")
        and context.get_parameter_source(parameter.name) is click.core.ParameterSource.COMMANDLINE
    ]


def _program_path(words: tuple[str, ...], arguments: list[str]) -> str | None:
    """Returns the one word before the program's own `arguments`, with which click ends `words`."""
    paths = words[: len(words) - len(arguments)]
    if len(paths) > 1:
        raise InputError(f"Unexpected argument {paths[1]!r}.", "Put the program's own arguments after `--`.")
    return next(iter(paths), None)


def request_from(words: tuple[str, ...], *, resuming: bool, **given: Any) -> "Request | None":
    """Returns the request that a command line makes, or None when a run is resumed with its own."""
    from devprof.options.request import make_request

    arguments: list[str] = click.get_current_context().obj or []
    path = _program_path(words, arguments)
    names_a_program = path is not None or given["example"] or given["on_board"]
    if names_a_program or not resuming:
        return make_request(path, arguments=arguments, **given)
    if arguments or typed_flags(besides=("targets", "out", "resume", "runs")):
        raise InputError("A resumed run keeps its own options.", "Give --resume alone, or repeat the whole command.")
    return None


def project_from(project: str | None, use_example: bool) -> str:
    """Returns the path of the one project or model that was named."""
    from devprof.options.request import EXAMPLE

    if use_example == (project is not None):
        raise InputError("Name exactly one project.", "Give a project folder, a model file or --example.")
    return project or str(EXAMPLE)
