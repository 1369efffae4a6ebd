"""Finds the code that can reach the private members of Network: by name, as a friend, or through `this`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.syntax import CLASS_NODES, Declaration, child, children, declarators, text
from devprof.engines.blueoil.shrink.planning.escapes.sources import ProjectSources, UserFile

_FRIEND = re.compile(r"(\w+)\s*(?:<[^;()]*>\s*)?[(;]")
_NEEDS_NO_BODY = re.compile(r"=\s*(default|delete)\s*;$|\}$")
_BARE_THIS = re.compile(r"\bthis\b(?!\s*(->|[=!]=))")
_STILL_A_NETWORK = re.compile(r"(\*|[=!]=|\[[\w\s,&=]*)\s*$")
_CALL = re.compile(r"(\w+)\s*\([^()]*$")


def _declared_name(node: Node) -> str | None:
    """Returns the name of the method, friend or class that a part of a class declares and does not define."""
    if _NEEDS_NO_BODY.search(text(node)):
        return None
    if node.type == "template_declaration":
        return _declared_name(children(node)[-1])
    if node.type == "friend_declaration":
        match = _FRIEND.search(text(node))
        return match[1] if match else text(node)
    parts, kind = declarators(node), child(node, "type")
    if not parts and kind and kind.type in CLASS_NODES and not child(kind, "body"):
        return text(child(kind, "name"))
    return next((part.name for part in parts if part.is_function), None)


def insiders(owner: Declaration) -> dict[str, Node]:
    """Returns the methods, friends and nested classes that are defined outside a class, by name."""
    return {name: node for node in children(owner.body) if (name := _declared_name(node))}


def _is_defined(name: str, sources: ProjectSources) -> bool:
    """Whether one of the user's files defines a method, a friend or a nested class."""
    word = "operator" if name.startswith("operator") else name.removeprefix("~")
    users = [user for user in sources.user_files.values() if word in user.words]
    return any(user.may_define(name) for user in users) or (word == "operator" and name in sources.program.definitions)


def _passes_this_on(user: UserFile, sources: ProjectSources) -> Iterator[str]:
    """Yields the places where a method of Network gives its address to code that may take it for plain memory."""
    if "Network" not in user.words or not _BARE_THIS.search(user.code):
        return
    for method in user.document.declarations:
        if method.kind != "function" or "Network" not in method.scope:
            continue
        start, end = user.document.offset(method.node), user.document.view.near(method.node.end_byte - 1)
        for match in _BARE_THIS.finditer(user.code, start, end):
            before = user.code[max(start, match.start() - 200) : match.start()]
            call = _CALL.search(before)
            callees = sources.definitions(call[1], "function") if call else []
            takes_a_network = all("Network" in text(child(callee.node, "declarator")) for callee in callees)
            if not _STILL_A_NETWORK.search(before) and not (callees and takes_a_network):
                yield user.file.site(match.start())


def unseen_access(owner: Declaration, sources: ProjectSources) -> str | None:
    """Returns the reason why any member of the class may be used without a trace in the project, if there is one."""
    for name, node in insiders(owner).items():
        if not _is_defined(name, sources):
            return f"{name} ({owner.document.site(node)}) may use it, and no file of the project defines that"
    for user in sources.user_files.values():
        if site := next(_passes_this_on(user, sources), None):
            return f"`this` is passed on at {site}"
    return None
