"""CMA as a limit, against the kernel of an ARMv7 board that has 128 MiB of it."""

import subprocess

import pytest
from support.cli import codes, devprof, finding, measure
from support.programs import MIB

pytestmark = [pytest.mark.board, pytest.mark.compiler]

# camera DEVICE BUFFERS KIB ENDING asks vivid for buffers one by one, or with "together" all at once. The ending says
# what it does when it is refused, or that it gives the buffers back at once.
CAMERA = """
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>
static struct v4l2_create_buffers create = {.memory = V4L2_MEMORY_MMAP, .format.type = V4L2_BUF_TYPE_VIDEO_CAPTURE};
__attribute__((noipa)) int add_frames(int device, int count, int kib) {
  create.count = count, create.format.fmt.pix.sizeimage = kib << 10;
  return ioctl(device, VIDIOC_CREATE_BUFS, &create) ? 0 : create.count;
}
int main(int argc, char **argv) {
  int device = open(argv[1], O_RDWR), wanted = atoi(argv[2]), together = !strcmp(argv[4], "together"), got = 0, more;
  if (!strcmp(argv[4], "child") && fork()) return wait(0), 0;
  if (ioctl(device, VIDIOC_G_FMT, &create.format)) return 9;
  do got += more = add_frames(device, together ? wanted : 1, atoi(argv[3]));
  while (more && got < wanted && !together);
  if (got < wanted && !strcmp(argv[4], "exit")) return 3;
  if (got < wanted && !strcmp(argv[4], "crash")) abort();
  struct v4l2_requestbuffers none = {.type = create.format.type, .memory = create.memory};
  if (!strcmp(argv[4], "free")) ioctl(device, VIDIOC_REQBUFS, &none);
  return usleep(200000);
}
"""
CMA, VMALLOC = "/dev/video1", "/dev/video0"


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    """The program with 64-bit times, which calls __ioctl_time64, and linked statically."""
    folder = tmp_path_factory.mktemp("cameras")
    (folder / "camera.c").write_text(CAMERA)
    for name, flags in {"camera": ["-D_TIME_BITS=64", "-D_FILE_OFFSET_BITS=64"], "static": ["-static"]}.items():
        subprocess.run(["arm-linux-gnueabihf-gcc", "-g", "-O1", *flags, "camera.c", "-o", name], cwd=folder, check=True)
    return folder


def test_a_job_can_take_its_margin_in_cma_and_no_more_although_files_fill_it(driver_board, cameras):
    target = driver_board.logins.target(as_root=False)
    driver_board.sh("truncate -s 400M /var/tmp/filler; cat /var/tmp/filler >/dev/null")
    try:
        assert int(driver_board.sh("awk '/CmaFree/{print $2}' /proc/meminfo")) < 32 * 1024
        result = measure(cameras / "camera", "-t", target, "--", CMA, 12, 8192, "exit")
    finally:
        driver_board.sh("rm /var/tmp/filler")
    fit = result["fit"]
    assert (fit["verdict"], fit["limit_kind"]) == ("fits", "cma")
    assert fit["needed_bytes"] == pytest.approx(96 * MIB, abs=MIB) and fit["margin_bytes"] > 16 * MIB
    buffers = fit["available_bytes"] // (4 * MIB)
    driver_board.logins.shell.put("/var/tmp/camera", (cameras / "static").read_bytes())
    alone = f"chmod +x /var/tmp/camera; for n in {buffers} 32; do /var/tmp/camera {CMA} $n 4096 exit; echo $?; done"
    assert driver_board.sh(alone).split() == ["0", "3"]


@pytest.mark.parametrize(
    ("program", "as_root", "ending", "words"),
    [
        ("camera", False, "exit", f"The driver of {CMA} refused memory"),
        ("camera", False, "child", "for add_frames (camera.c:"),
        pytest.param("camera", True, "crash", "for add_frames (camera.c:", marks=pytest.mark.matrix),
        pytest.param("camera", False, "together", "made only 15 of 20 buffers", marks=pytest.mark.matrix),
        ("static", True, "go-on", "dma alloc of size 8388608 failed"),
        pytest.param("static", False, "go-on", "that CMA could not serve", marks=pytest.mark.matrix),
    ],
)
def test_running_out_of_cma_is_out_of_memory(driver_board, cameras, program, as_root, ending, words):
    target = driver_board.logins.target(as_root=as_root)
    result = measure(cameras / program, "-t", target, "--", CMA, 20, 8192, ending, code=5)
    fit, message = result["fit"], finding(result, "out-of-memory")["message"]
    assert (result["status"], fit["verdict"], fit["limit_kind"]) == ("out-of-memory", "does-not-fit", "cma")
    assert "out of memory in CMA" in message and words in message


def test_another_drivers_refusal_is_not_put_down_to_cma_or_to_the_c_library(driver_board, cameras):
    arguments = ("-t", driver_board.logins.target(), "--", VMALLOC, 1, 1 << 20, "exit")
    report = " ".join(devprof("flash-and-measure", cameras / "camera", *arguments, code=5).stdout.split())
    assert "A driver refused it memory" in report and f"The driver of {VMALLOC} refused" in report
    assert "in CMA" not in report


def test_buffers_that_an_ioctl_frees_at_once_are_seen(driver_board, cameras):
    arguments = ("-t", driver_board.logins.target(), "--budget", "2MiB", "--", VMALLOC, 2, 1024, "free")
    assert "over-budget" in codes(measure(cameras / "camera", *arguments, code=1))


@pytest.mark.matrix
def test_a_leak_in_cma_ends_when_cma_is_full(driver_board):
    arguments = ("-t", driver_board.logins.target(), "--duration", 10, "--", "cma", "dmabuf", 100, "--leak")
    result = measure(driver_board.program, *arguments)
    left = 128 * MIB - result["job"]["cma_bytes"]
    assert "CMA" in result["growth"]["limit"]
    assert result["growth"]["seconds_until_full"] == pytest.approx(left / (5 * MIB), rel=0.25)


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        ("cma", "handle"),
        *(pytest.param(source, "touched", marks=pytest.mark.matrix) for source in ("vmalloc", "vgem", "virtio-gpu")),
    ],
)
def test_what_a_driver_holds_is_in_the_minimum_once(driver_board, source, mode):
    arguments = ("-t", driver_board.logins.target(), "--find-minimum", "--", source, mode, 32, "--seconds=0.1")
    assert 32 * MIB <= measure(driver_board.program, *arguments)["minimum"]["bytes"] < 34 * MIB
