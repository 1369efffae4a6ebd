"""Borrows a place from a labgrid farm, through `labgrid-client`.

labgrid installs its own fork of pyserial over the usual one, so it is called, not imported.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from typing import Any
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
from devprof.target import Target

_OWN_OPTIONS = ("transport", "user", "work_root")


class Place:
    """Each job has a user name of its own, so that it can only ever release what it acquired itself."""

    def __init__(self, variables: dict[str, str], name: str = "", token: str = "") -> None:
        self.variables, self.name, self.token = variables, name, token

    def client(self, *arguments: str, seconds: float = 60) -> tuple[bool, str]:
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
        return done.returncode == 0, done.stdout

    def require(self, *arguments: str) -> str:
        succeeded, output = self.client(*arguments)
        if not succeeded:
            raise _failure(output)
        return output

    def release(self) -> bool:
        """Whether the coordinator was reached."""
        outputs = [self.client("-p", self.name, "release")[1]] if self.name else []
        outputs += [self.client("cancel-reservation", self.token)[1]] if self.token else []
        return not any("connect" in output.lower() for output in outputs)

    def power_cycle(self) -> bool:
        """False if the place has no power control."""
        return self.client("-p", self.name, "power", "cycle", seconds=120)[0]

    def endpoint(self, target: Target) -> tuple[Target, str | None]:
        """The target with the place's SSH or serial address, and the password that the farm gives for it."""
        output = self.require("-p", self.name, "env")
        resources: dict[str, dict[str, Any]] = {}
        with contextlib.suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
            for entry in yaml.safe_load(output[max(0, output.find("targets:")) :])["targets"][self.name]["resources"]:
                resources = entry | resources
        address = target.address
        options = {"work_root": root} if (root := address.option("work_root")) else {}
        service, console = resources.get("NetworkService"), resources.get("NetworkSerialPort")
        user = address.option("user") or (service or {}).get("username") or "root"
        if service and address.option("transport") != "serial":
            name = f"[{service['address']}]" if ":" in service["address"] else service["address"]
            url = f"ssh://{quote(user)}@{name}:{service.get('port', 22)}?{urlencode(options)}"
        elif console and address.option("transport") != "ssh":
            scheme = "serial+socket" if console.get("protocol") == "raw" else "serial+rfc2217"
            query = urlencode(options | {"baud": console.get("speed", 115200), "user": user})
            url = f"{scheme}://{console['host']}:{console['port']}?{query}"
        else:
            raise BoardError(
                f"The place {self.name} offers no SSH or serial endpoint to use.", "Check that its exporter is running."
            )
        return msgspec.structs.replace(target, url=url.rstrip("?")), (service or {}).get("password") or None


def _failure(output: str) -> DevprofError:
    said = (output.strip().splitlines() or ["no message"])[-1 if "Traceback" in output else 0]
    if re.search("matches nothing|matches multiple|not a valid", output):
        return InputError(f"labgrid says: {said}", "`labgrid-client places` lists the places.")
    return BoardError(f"labgrid says: {said}", "Check LG_COORDINATOR and the coordinator.")


def _release_orphans() -> None:
    """An acquired place never lapses, so each job leaves a record that outlives a kill."""
    for record in (state_dir() / "labgrid").glob("*.json"):
        lock = record.with_suffix(".lock")
        with (
            contextlib.suppress(filelock.Timeout, OSError, ValueError, TypeError),
            filelock.FileLock(lock, blocking=False),
        ):
            if Place(**json.loads(record.read_bytes())).release():
                record.unlink()
                lock.unlink(missing_ok=True)


def _reserve(place: Place, tags: list[str], target: Target, task: Task) -> None:
    token = re.search(r"LG_TOKEN=(\w+)", place.require("reserve", "--shell", *tags))
    place.token = token[1] if token else ""
    deadline, told = Deadline(target.lock_timeout), False
    while True:
        listing = place.require("reservations")
        own = listing.partition(place.token)[2].partition("Reservation '")[0]
        if allocated := re.search(r"allocations:\s+main: (\S+)", own):
            place.name = allocated[1]
            return
        if not told:
            shown = place.require("-v", "places")
            tag_lists = [set(line.split(", ")) for line in re.findall(r"tags: (.*)", shown)]
            if not any(set(tags) <= present for present in tag_lists):
                raise InputError(
                    f"No labgrid place has the tags {' '.join(tags)}.", "`labgrid-client -v places` lists them."
                )
            task.note(f"Waiting for a free labgrid place with {' '.join(tags)}.")
            told = True
        if deadline.passed:
            raise BoardError(
                f"No labgrid place with {' '.join(tags)} came free in {deadline.seconds:g} s.", "Try later."
            )
        # `wait` refreshes the reservation, which would lapse after a minute.
        started = time.monotonic()
        with contextlib.suppress(BoardError):
            place.client("wait", place.token, seconds=min(10, max(1, deadline.remaining)))
        pause(max(0, started + 0.5 - time.monotonic()))


@contextlib.contextmanager
def borrow(target: Target, task: Task) -> Iterator[Place]:
    task.stage("connect", "acquiring a labgrid place")
    _release_orphans()
    job = secrets.token_hex(4)
    variables = {"LG_USERNAME": f"{os.environ.get('LG_USERNAME') or os.environ.get('USER') or 'user'}-devprof-{job}"}
    variables |= {key: os.environ[key] for key in ("LG_COORDINATOR", "LG_HOSTNAME") if key in os.environ}
    place, record = Place(variables, target.address.host), state_dir() / "labgrid" / f"{job}.json"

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
                _reserve(place, [f"{k}={v}" for k, v in target.address.options if k not in _OWN_OPTIONS], target, task)
            write_atomically(record, json.dumps(vars(place)).encode(), durable=True)
            wait_for_turn(attempt, f"the labgrid place {place.name}", target.lock_timeout, task)
            yield place
        finally:
            with contextlib.suppress(DevprofError):
                if place.release():
                    record.unlink(missing_ok=True)
    record.with_suffix(".lock").unlink(missing_ok=True)
