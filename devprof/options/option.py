"""The declaration of one option, and its name in each of the three interfaces."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, cast, dataclass_transform, overload

from devprof.errors import InputError

Given = TypeVar("Given")
Checked = TypeVar("Checked")
Interface = Literal["api", "command line", "plan"]

# The commands that take a whole request.
MEASURING = ("flash-and-measure", "leak", "shrink")

_interface: ContextVar[Interface] = ContextVar("interface", default="api")


@contextlib.contextmanager
def called_from(interface: Interface) -> Iterator[None]:
    """Makes messages spell options as the users of `interface` write them."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Puts the name of an option, or a place in a file, before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error.message}", error.hint) from error


def checked_argument(name: str, check: Callable[[Any], Checked], value: object) -> Checked:
    """Returns what `check` makes of a value. Its error names the parameter or option that the value was for."""
    with blaming(name):
        return check(value)


class ValueType:
    """A kind of value that options take.

    `check` returns a value in the form that devprof keeps, or raises an `InputError`. `written` is the value's type in
    a plan, and decides how a flag's text is read. A choice has `words`, which are looked up only when they are needed.
    A path that `must_exist` is made absolute in a request.
    """

    def __init__(
        self,
        check: Callable[[Any], object],
        written: Any,
        *,
        words: Callable[[], tuple[str, ...]] | None = None,
        repeated: bool = False,
        is_path: bool = False,
        must_exist: bool = False,
    ) -> None:
        self.check, self.written, self.words, self.repeated = check, written, words, repeated
        self.is_path, self.must_exist = is_path, must_exist

    def in_plan(self) -> Any:
        """Returns the type of a plan's key, which is None where the plan leaves it out."""
        return (Literal[self.words()] if self.words else self.written) | None


class Option(Generic[Given, Checked]):
    """One option, declared as an attribute of a class. A caller passes a `Given`, and its check returns a `Checked`.

    The attribute's name is also the API's keyword, the plan's key and the flag, unless `alias`, `plan_key` or `flag`
    gives another. Only a `default` of None lets a caller pass None, which then stands for `fallback`.

    An option of a measurement is a flag of its `commands`, with another text where `help_in` has one. A plan may give
    one that is `plan_wide` for all its jobs.
    """

    def __init__(
        self,
        value_type: ValueType,
        *,
        default: Given,
        help: str,
        metavar: str | None = None,
        fallback: object = None,
        alias: str | None = None,
        plan_key: str | None = None,
        flag: str | None = None,
        commands: tuple[str, ...] = MEASURING,
        help_in: dict[str, str] | None = None,
        plan_wide: bool = False,
    ) -> None:
        self.value_type, self.default, self.fallback = value_type, default, fallback
        self.help, self.help_in, self.metavar = help, help_in or {}, metavar
        self.commands, self.plan_wide = commands, plan_wide
        self._other_names = alias, plan_key, flag

    def __set_name__(self, owner: type, name: str) -> None:
        alias, plan_key, flag = self._other_names
        self.field = name
        self.keyword = alias or name
        self.plan_key = plan_key or self.keyword
        self.flag = flag or "--" + self.keyword.replace("_", "-")

    def __str__(self) -> str:
        """Returns the option's name as the present caller spells it."""
        return {"api": self.keyword, "command line": self.flag, "plan": self.plan_key}[_interface.get()]

    def checked(self, value: object) -> Checked:
        """Returns the value in the form that devprof keeps, or raises an `InputError` that names the option."""
        if value is None and self.default is None:
            if self.fallback is None:
                return cast(Checked, None)
            value = self.fallback
        return cast(Checked, checked_argument(str(self), self.value_type.check, value))

    if TYPE_CHECKING:
        # From these a type checker learns that `make_request` takes a `Given`, and that a `Request` holds a `Checked`.
        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type) -> Checked: ...
        def __get__(self, instance: object, owner: type) -> Self | Checked: ...
        def __set__(self, instance: object, value: Given) -> None: ...


@dataclass_transform(kw_only_default=True, field_specifiers=(Option,))
class TypedKeywords:
    """The base of a class whose options a type checker takes for keywords and attributes, as in a dataclass."""

    __slots__ = ()


def options_in(declarations: type) -> list[Option[Any, Any]]:
    """Returns the options that a class itself declares, in their order."""
    return [value for value in vars(declarations).values() if isinstance(value, Option)]
