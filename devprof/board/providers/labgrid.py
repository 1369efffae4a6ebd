"""Borrows a place from a labgrid farm, through `labgrid-client`.

labgrid installs its own fork of pyserial over the usual one, so it is called, not imported.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import filelock
import msgspec
import yaml

from devprof.base.deadline import Deadline, pause
from devprof.base.files import write_atomically
from devprof.base.folders import state_dir
from devprof.base.locks import locked, wait_for_turn
from devprof.base.progress import Task
from devprof.base.tools import run_tool
from devprof.errors import BoardError, BuildError, DevprofError, InputError
from devprof.target import Address, Target
from devprof.target.address import url_host

_OWN_OPTIONS = ("transport", "user", "work_root")


class _ClientOutput(NamedTuple):
    succeeded: bool
    text: str


class BorrowedPlace:
    """One job's hold on a place: its `name` once known, and the `token` of its reservation if it made one.

    `variables` give each job a user name of its own, so that it can only ever release what it acquired itself.
    """

    def __init__(self, variables: dict[str, str], name: str = "", token: str = "") -> None:
        self.variables, self.name, self.token = variables, name, token

    def client(self, *arguments: str, seconds: float = 60) -> _ClientOutput:
        program = os.environ.get("DEVPROF_LABGRID_CLIENT") or shutil.which("labgrid-client")
        if not program:
            raise BuildError(
                "labgrid-client is not installed.", "Give it an environment of its own: pipx install labgrid"
            )
        environment = {key: value for key, value in os.environ.items() if key not in ("LG_PLACE", "LG_TOKEN", "LG_ENV")}
        try:
            done = run_tool([program, *arguments], env=environment | self.variables, seconds=seconds)
        except BuildError as error:
            raise BoardError(error.message, "Check LG_COORDINATOR.") from error
        return _ClientOutput(done.returncode == 0, done.stdout)

    def require(self, *arguments: str) -> str:
        """The output of a command that has to succeed."""
        succeeded, output = self.client(*arguments)
        if not succeeded:
            raise _failure(output)
        return output

    def release(self) -> bool:
        """Gives back the place and its reservation. Returns whether the coordinator was reached."""
        outputs = []
        if self.name:
            outputs.append(self.client("-p", self.name, "release").text)
        if self.token:
            outputs.append(self.client("cancel-reservation", self.token).text)
        return not any("connect" in output.lower() for output in outputs)

    def power_cycle(self) -> bool:
        """False if the place has no power control."""
        return self.client("-p", self.name, "power", "cycle", seconds=120).succeeded

    def endpoint(self, target: Target) -> tuple[Target, str | None]:
        """The target with the place's SSH or serial address, and the password that the farm gives for it."""
        resources = self._resources()
        service, console = resources.get("NetworkService") or {}, resources.get("NetworkSerialPort")
        address = target.address
        user = address.option("user") or service.get("username") or "root"
        wanted = address.option("transport")
        if service and wanted != "serial":
            url = _ssh_url(service, user, address)
        elif console and wanted != "ssh":
            url = _serial_url(console, user, address)
        else:
            message = f"The place {self.name} offers no SSH or serial endpoint to use."
            raise BoardError(message, "Check that its exporter is running.")
        return msgspec.structs.replace(target, url=url), service.get("password") or None

    def _resources(self) -> dict[str, dict[str, Any]]:
        """The place's first resource of each class."""
        output = self.require("-p", self.name, "env")
        description = output[max(0, output.find("targets:")) :]
        resources: dict[str, dict[str, Any]] = {}
        with contextlib.suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
            for entry in yaml.safe_load(description)["targets"][self.name]["resources"]:
                resources = entry | resources
        return resources


def _kept_options(address: Address) -> dict[str, str]:
    """The options of a labgrid URL that hold for the board's own address too."""
    if root := address.option("work_root"):
        return {"work_root": root}
    return {}


def _ssh_url(service: dict[str, Any], user: str, address: Address) -> str:
    url = f"ssh://{quote(user)}@{url_host(service['address'])}:{service.get('port', 22)}"
    if options := _kept_options(address):
        url += f"?{urlencode(options)}"
    return url


def _serial_url(console: dict[str, Any], user: str, address: Address) -> str:
    scheme = "serial+socket" if console.get("protocol") == "raw" else "serial+rfc2217"
    query = urlencode(_kept_options(address) | {"baud": console.get("speed", 115200), "user": user})
    return f"{scheme}://{console['host']}:{console['port']}?{query}"


def _failure(output: str) -> DevprofError:
    lines = output.strip().splitlines() or ["no message"]
    said = lines[-1] if "Traceback" in output else lines[0]
    if re.search("matches nothing|matches multiple|not a valid", output):
        return InputError(f"labgrid says: {said}", "`labgrid-client places` lists the places.")
    return BoardError(f"labgrid says: {said}", "Check LG_COORDINATOR and the coordinator.")


def _release_orphans() -> None:
    """Releases the places of killed jobs. An acquired place never lapses, so each job leaves a record of its own."""
    for record in (state_dir() / "labgrid").glob("*.json"):
        lock = record.with_suffix(".lock")
        with (
            contextlib.suppress(filelock.Timeout, OSError, ValueError, TypeError),
            filelock.FileLock(lock, blocking=False),
        ):
            if BorrowedPlace(**json.loads(record.read_bytes())).release():
                record.unlink()
                lock.unlink(missing_ok=True)


def _allocated_place(place: BorrowedPlace) -> str | None:
    """The place that the reservation has been given, once it has one."""
    own = place.require("reservations").partition(place.token)[2].partition("Reservation '")[0]
    if allocated := re.search(r"allocations:\s+main: (\S+)", own):
        return allocated[1]
    return None


def _check_tags_exist(place: BorrowedPlace, tags: list[str]) -> None:
    for line in re.findall(r"tags: (.*)", place.require("-v", "places")):
        if set(tags) <= set(line.split(", ")):
            return
    raise InputError(f"No labgrid place has the tags {' '.join(tags)}.", "`labgrid-client -v places` lists them.")


def _wait_a_while(place: BorrowedPlace, deadline: Deadline) -> None:
    """`wait` refreshes the reservation, which would lapse after a minute."""
    shortest = Deadline(0.5)
    with contextlib.suppress(BoardError):
        place.client("wait", place.token, seconds=min(10, max(1, deadline.remaining)))
    pause(shortest.remaining)


def _reserve(place: BorrowedPlace, target: Target, task: Task) -> None:
    """Waits for any place with the address's tags, and notes its name in `place`."""
    tags = [f"{key}={value}" for key, value in target.address.options if key not in _OWN_OPTIONS]
    if token := re.search(r"LG_TOKEN=(\w+)", place.require("reserve", "--shell", *tags)):
        place.token = token[1]
    deadline, told, shown = Deadline(target.lock_timeout), False, " ".join(tags)
    while not (name := _allocated_place(place)):
        if not told:
            _check_tags_exist(place, tags)
            task.note(f"Waiting for a free labgrid place with {shown}.")
            told = True
        if deadline.passed:
            raise BoardError(f"No labgrid place with {shown} came free in {deadline.seconds:g} s.", "Try later.")
        _wait_a_while(place, deadline)
    place.name = name


def _job_variables(job: str) -> dict[str, str]:
    user = os.environ.get("LG_USERNAME") or os.environ.get("USER") or "user"
    inherited = {key: os.environ[key] for key in ("LG_COORDINATOR", "LG_HOSTNAME") if key in os.environ}
    return {"LG_USERNAME": f"{user}-devprof-{job}"} | inherited


@contextlib.contextmanager
def borrow(target: Target, task: Task) -> Iterator[BorrowedPlace]:
    """Holds the target's place, or one with its tags, for the length of the block."""
    task.stage("connect", "acquiring a labgrid place")
    _release_orphans()
    job = secrets.token_hex(4)
    place = BorrowedPlace(_job_variables(job), target.address.host)
    record = state_dir() / "labgrid" / f"{job}.json"

    def attempt() -> str | None:
        succeeded, output = place.client("-p", place.name, "acquire")
        if succeeded:
            return None
        if holder := re.search(r"already acquired by (\S+)|(reserved)", output):
            return holder[1] or "a reservation"
        raise _failure(output)

    with locked(record.with_suffix(".lock")):
        try:
            if not place.name:
                _reserve(place, target, task)
            write_atomically(record, json.dumps(vars(place)).encode(), durable=True)
            wait_for_turn(attempt, f"the labgrid place {place.name}", target.lock_timeout, task)
            yield place
        finally:
            with contextlib.suppress(DevprofError):
                if place.release():
                    record.unlink(missing_ok=True)
    record.with_suffix(".lock").unlink(missing_ok=True)
