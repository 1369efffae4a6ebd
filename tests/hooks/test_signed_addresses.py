"""Return addresses that pointer authentication has signed, at each width of addresses that a kernel may have."""

import subprocess

import pytest

from devprof.build import firmware

pytestmark = pytest.mark.compiler

# Debian's kernels all have 48 bits, so this stands in for one: it runs on the bare machine, and sets the width itself.
SIGNER = r"""
#include "arch.h"
enum { UART = 0x09000000, POWER_OFF = 0x84000008 };
#define SET(name, value) __asm__ volatile("msr " name ", %0\nisb" : : "r"((uint64_t)(value)) : "memory")
static void say(uint64_t value) {
  for (int shift = 60; shift >= 0; shift -= 4) *(volatile char *)UART = "0123456789abcdef"[value >> shift & 15];
  *(volatile char *)UART = '\n';
}
static __attribute__((noipa)) void sign_and_strip(uintptr_t address, uintptr_t modifier) {
  register uintptr_t x17 __asm__("x17") = address, x16 __asm__("x16") = modifier;
  __asm__ volatile("hint 8" : "+r"(x17) : "r"(x16)); /* PACIA1716 */
  uintptr_t with_signature = x17;
  say(with_signature);
  say(with_signature & DP_ADDRESS_MASK);
}
void run(void) {
  const uint64_t pages_of_64_kib = 1 << 14, top_byte_ignored = 1ul << 37, for_data_only = 1ul << 51, sign = 1u << 31;
  SET("tcr_el1", (64 - WIDTH) | pages_of_64_kib | top_byte_ignored | (SIGNS_TOP_BYTE ? for_data_only : 0));
  if (CAN_SIGN) SET("s3_0_c2_c1_0", 0x0123456789abcdef); /* APIAKeyLo_EL1 */
  if (CAN_SIGN) SET("sctlr_el1", sign);
  for (uintptr_t modifier = 0; modifier < 8; modifier++) sign_and_strip((1ul << WIDTH) - 4, modifier);
  register uint64_t x0 __asm__("x0") = POWER_OFF;
  __asm__ volatile("hvc 0" : : "r"(x0));
}
__asm__(".globl _start\n_start: mov x0, 0x41000000\nmov sp, x0\nb run");
"""


@pytest.mark.parametrize(
    ("cpu", "width", "signs_top_byte"),
    [("max", 39, 0), ("max", 39, 1), ("max", 42, 1), ("max", 47, 1), ("max", 52, 1), ("cortex-a53", 39, 0)],
)
def test_the_mask_leaves_the_whole_address_and_none_of_its_signature(compile_c, cpu, width, signs_top_byte):
    can_sign = cpu == "max"
    flags = [f"-DWIDTH={width}", f"-DSIGNS_TOP_BYTE={signs_top_byte}", f"-DCAN_SIGN={can_sign:d}"]
    flags += [f"-I{firmware.source_folder()}/arch", "-nostdlib", "-static", "-Wl,-Ttext-segment=0x40400000"]
    image = compile_c(SIGNER, *flags, "-mgeneral-regs-only", compiler="aarch64-linux-gnu-gcc")
    machine = ["qemu-system-aarch64", "-M", "virt", "-m", "32", "-cpu", cpu, "-nodefaults", "-display", "none"]
    said = subprocess.check_output(
        [*machine, "-serial", "stdio", "-kernel", image], stdin=subprocess.DEVNULL, timeout=60
    )
    words, address = [int(word, 16) for word in said.split()], (1 << width) - 4
    assert any(signed != address for signed in words[::2]) == can_sign
    assert words[1::2] == [address] * 8
