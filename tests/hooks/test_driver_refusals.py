"""The hooks on ioctl and on a device's mmap, with a library that plays the driver."""

import pytest
from support.cli import codes, finding, measure

pytestmark = pytest.mark.compiler

DRIVER = """
#include <errno.h>
#include <sys/syscall.h>
long syscall(long, ...);
int ioctl(int fd, unsigned long request, long argument) {
  if (request == 0x1234) return errno = ENOMEM, -1;
  return syscall(SYS_ioctl, fd, request, argument);
}
long mmap(long at, long size, long access, long flags, long fd, long offset) {
  if (size == 5 << 20) return errno = ENOMEM, -1;
  return syscall(SYS_mmap, at, size, access, flags, fd, offset);
}
"""
# Its first argument says what it asks of the driver, and its second is its exit status if all is as without hooks.
PROGRAM = """
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
__attribute__((noipa)) int make_tensor(int fd) { return ioctl(fd, 0x1234, 0) == -1 && errno == ENOMEM; }
__attribute__((noipa)) int map_tensor(int fd) {
  return mmap(0, 5 << 20, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED && errno == ENOMEM;
}
int main(int argc, char **argv) {
  int device = open("/dev/null", O_RDWR), ends[2], waiting = 0;
  if (pipe(ends) || write(ends[1], "abc", 3) != 3) return 9;
  errno = EDOM;
  if (ioctl(ends[0], FIONREAD, &waiting) || waiting != 3 || errno != EDOM) return 9;
  if (ioctl(device, VIDIOC_REQBUFS, 8) != -1 || ioctl(device, VIDIOC_CREATE_BUFS, 0) != -1 || errno != ENOTTY) return 9;
  for (int i = 0; i < 1000; i++)
    if (!(*argv[1] == 'i' ? make_tensor(device) : map_tensor(device))) return 9;
  return atoi(argv[2]);
}
"""


@pytest.fixture
def program(compile_c):
    driver = compile_c(DRIVER, "-shared", "-fPIC", "-w", name="libdriver.so")
    return compile_c(PROGRAM, driver)


def test_a_program_that_fails_after_a_drivers_refusal_is_out_of_memory(program, here):
    result = measure(program, "-t", here, "--", "ioctl", 3, code=5)
    assert (result["status"], result["run"]["exit_status"]) == ("out-of-memory", 3)
    assert (
        "/dev/null refused memory, in the ioctl 0x1234, for make_tensor" in finding(result, "out-of-memory")["message"]
    )


def test_a_program_that_goes_on_after_a_refused_mapping_keeps_no_budget(program, here):
    result = measure(program, "-t", here, "--budget", "1GiB", "--", "mmap", 0, code=1)
    message = finding(result, "allocation-refused")["message"]
    assert (result["run"]["exit_status"], "budget-unchecked" in codes(result)) == (0, True)
    assert "/dev/null refused a mapping of" in message and "for map_tensor" in message
