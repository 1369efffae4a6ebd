"""Mappings of real drivers' buffers: their rows in the ledger, their sites, and their owners."""

import pytest
from support.cli import devprof, ledger, measure
from support.programs import MIB
from support.stacks import measure_stacks

pytestmark = [pytest.mark.board, pytest.mark.compiler]

ARM = "arm-linux-gnueabihf-gcc"
# video0 has vmalloc's pages, which are in RSS, and video1 has CMA.
CAMERA = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#define APART __attribute__((noipa))
enum { MIB = 1 << 20, BOTH = PROT_READ | PROT_WRITE };
static void *checked(void *start) { return start == MAP_FAILED ? exit(3), NULL : start; }
static int camera(const char *path, int count, int size) {
  int fd = open(path, O_RDWR);
  struct v4l2_create_buffers made = {.count = count, .memory = V4L2_MEMORY_MMAP, .format.type = 1};
  if (ioctl(fd, VIDIOC_G_FMT, &made.format)) exit(4);
  made.format.fmt.pix.sizeimage = size;
  if (ioctl(fd, VIDIOC_CREATE_BUFS, &made)) exit(5);
  return fd;
}
static unsigned offset(int fd, int index) {
  struct v4l2_buffer buffer = {.type = 1, .memory = V4L2_MEMORY_MMAP, .index = index};
  return ioctl(fd, VIDIOC_QUERYBUF, &buffer) ? exit(6), 0 : buffer.m.offset;
}
static int exported(int fd, int index) {
  struct v4l2_exportbuffer buffer = {.type = 1, .index = index, .flags = O_RDWR};
  return ioctl(fd, VIDIOC_EXPBUF, &buffer) ? exit(7), 0 : buffer.fd;
}
APART void *v4l2_mmap(size_t size, int fd, unsigned at) {
  return checked((void *)syscall(SYS_mmap2, 0, size, BOTH, MAP_SHARED, fd, at >> 12));
}
APART void *map_preview(int fd, int i) { return checked(mmap(0, 4 * MIB, BOTH, MAP_SHARED, fd, offset(fd, i))); }
APART void *map_still(int fd, int i) { return checked(mmap64(0, 4 * MIB, BOTH, MAP_SHARED, fd, offset(fd, i))); }
APART void *map_wrapped(int fd, int i) { return checked(v4l2_mmap(4 * MIB, fd, offset(fd, i))); }
APART void *map_export(int fd, int i) { return checked(mmap(0, 4 * MIB, BOTH, MAP_SHARED, exported(fd, i), 0)); }
APART void *map_zeros(void) { return checked(mmap(0, MIB, BOTH, MAP_SHARED, open("/dev/zero", O_RDWR), 0)); }
APART void *map_leaked(int fd, int i) { return checked(mmap(0, MIB, BOTH, MAP_SHARED, fd, offset(fd, i))); }
static void in_rss(void) {
  int fd = camera("/dev/video0", 3, 4 * MIB);
  map_preview(fd, 0), map_preview(fd, 1), map_export(fd, 2);
  memset(map_zeros(), 1, MIB);
  usleep(300000);
}
static void outside_rss(void) {
  free(memset(malloc(4 * MIB), 1, 4 * MIB));
  int fd = camera("/dev/video1", 10, 4 * MIB);
  syscall(SYS_munmap, map_wrapped(fd, 0), 4 * MIB);
  munmap(map_preview(fd, 0), 4 * MIB);
  void *maps[10];
  for (int i = 0; i < 10; i++) maps[i] = (i < 5 ? map_still : i < 8 ? map_wrapped : map_export)(fd, i);
  usleep(300000);
  for (int i = 0; i < 10; i++) munmap(maps[i], 4 * MIB);
}
static void leak(void) {
  int fd = camera("/dev/video1", 2, MIB);
  for (int i = 0; i < 30; i++) {
    struct v4l2_create_buffers more = {.count = 1, .memory = V4L2_MEMORY_MMAP, .format.type = 1};
    ioctl(fd, VIDIOC_G_FMT, &more.format);
    more.format.fmt.pix.sizeimage = MIB;
    ioctl(fd, VIDIOC_CREATE_BUFS, &more);
    map_leaked(fd, i);
    usleep(200000);
  }
  pause();
}
int main(int argc, char **argv) { (argv[1][0] == 'i' ? in_rss : argv[1][0] == 'o' ? outside_rss : leak)(); }
"""


@pytest.fixture
def camera(compile_c):
    return compile_c(CAMERA, compiler=ARM)


def device_sites(result):
    return {(site["function"], site["device"]): site["bytes"] for site in result["heap"]["mappings"] if site["device"]}


def drivers_among_owners(result):
    drivers = [owner for owner in result["owners"] if owner["kind"] == "driver" and owner["source"]]
    return {owner["source"].partition(",")[0]: owner["bytes"] for owner in drivers}


def test_buffers_in_rss_have_rows_of_their_own(driver_board, camera):
    result = measure(camera, "-t", driver_board.target, "--", "in-rss")
    rows = ledger(result)
    assert (rows["driver memory of /dev/video0"], rows["driver memory of dma-bufs"]) == (8 * MIB, 4 * MIB)
    assert rows["shared memory"] == MIB and not any(name.startswith("mapped file") for name in rows)
    assert device_sites(result) == {
        ("map_preview", "/dev/video0"): 8 * MIB,
        ("map_export", "dmabuf:videobuf2_vmalloc"): 4 * MIB,
    }
    assert drivers_among_owners(result) == {"map_preview": 8 * MIB, "map_export": 4 * MIB}


def test_buffers_outside_rss_have_their_sites_though_rss_peaked_before_them(driver_board, camera, tmp_path):
    run = tmp_path / "run"
    result, stacks = measure_stacks(camera, "-t", driver_board.target, "--out", run, "--", "outside")
    assert device_sites(result) == {
        ("map_still", "/dev/video1"): 20 * MIB,
        ("map_wrapped", "/dev/video1"): 12 * MIB,
        ("map_export", "dmabuf:videobuf2_dma_contig"): 8 * MIB,
        ("map_preview", "/dev/video1"): 4 * MIB,  # it was unmapped before the others were made
    }
    assert "main;outside_rss;map_wrapped;v4l2_mmap" in {stack["path"] for stack in stacks if stack["device"]}
    text = devprof("report", run).stdout
    assert any("20.0 MiB" in line and "/dev/video1" in line and "map_still" in line for line in text.splitlines())


def test_a_service_that_leaks_mapped_buffers_has_the_site(driver_board, camera):
    result = measure(camera, "-t", driver_board.target, "--duration", 4, "--", "leak", code=None)
    (growing,) = result["growth"]["sites"]
    assert (growing["site"]["function"], growing["site"]["device"]) == ("map_leaked", "/dev/video1")
    assert result["growth"]["verdict"] == "grows" and growing["bytes_each"] == MIB
