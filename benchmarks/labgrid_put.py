"""Run by labgrid's own Python: PORT FILE DESTINATION. Prints the seconds that its serial upload takes."""

import sys
import time

from labgrid import Target
from labgrid.driver import SerialDriver, ShellDriver
from labgrid.resource import NetworkSerialPort

target = Target("board")
NetworkSerialPort(target, name=None, host="127.0.0.1", port=int(sys.argv[1]), protocol="raw")
SerialDriver(target, name=None)
shell = ShellDriver(target, name=None, prompt="board# ", login_prompt="login: ", username="root")
target.activate(shell)
started = time.perf_counter()
shell.put(sys.argv[2], sys.argv[3])
print(time.perf_counter() - started)
