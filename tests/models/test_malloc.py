"""The simulation of malloc, held against the real glibc on this machine and under qemu-arm."""

import random
import subprocess
from typing import NamedTuple

import pytest

from devprof.base.units import KIB, MIB
from devprof.engines.simulation.malloc import PAGE_BYTES, Heap
from devprof.engines.simulation.process import ProcessMemory
from devprof.model import RowId

# Reads lines of "operation block first second". After each it prints the block's offset in the heap (or -1 for a
# mapping), its usable size, and the resident bytes of the heap and of all the mappings.
REPLAY = r"""
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
enum { PAGE = 4096, BLOCKS = 1000 };
static char *blocks[BLOCKS], *heap, in[PAGE], out[PAGE];
static unsigned char pages[1 << 18];

static int is_mapped(char *block) { return block < heap || block >= (char *)sbrk(0); }

static long resident(char *start, char *end) {
  long count = 0;
  start -= (uintptr_t)start % PAGE;
  if (mincore(start, end - start, pages)) exit(1);
  for (long i = 0; i * PAGE < end - start; i++) count += pages[i] & 1;
  return count * PAGE;
}

int main(void) {
  char operation;
  long number, first, second;
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  setvbuf(stdin, in, _IOFBF, sizeof in);
  setvbuf(stdout, out, _IOFBF, sizeof out);
  sbrk(-(uintptr_t)sbrk(0) % PAGE);
  heap = sbrk(0);
  while (scanf(" %c %ld %ld %ld", &operation, &number, &first, &second) == 4) {
    char **block = &blocks[number];
    if (operation == 't') mallopt(M_MMAP_THRESHOLD, first);
    if (operation == 'm') *block = malloc(first);
    if (operation == 'a') *block = memalign(64, first);
    if (operation == 'w') memset(*block + first, 1, second);
    if (operation == 'f') free(*block), *block = NULL;
    long total = resident(heap, sbrk(0));
    for (char **other = blocks; other < blocks + BLOCKS; other++)
      if (*other && is_mapped(*other)) total += resident(*other, *other + malloc_usable_size(*other));
    printf("%ld %zu %ld\n", is_mapped(*block) ? -1L : (long)(*block - heap), malloc_usable_size(*block), total);
  }
}
"""
ROW = RowId.TENSORS
# A first block, behind glibc's own table of caches.
FIRST_STEP = ("m", 999, 2000, 0)


class Glibc(NamedTuple):
    command: list
    word_bytes: int

    def replay(self, steps):
        script = "".join(f"{' '.join(map(str, step))}\n" for step in steps)
        output = subprocess.run(self.command, input=script, capture_output=True, text=True, check=True, timeout=60)
        return [tuple(map(int, line.split())) for line in output.stdout.splitlines()]

    def place_of(self, block):
        """Returns a simulated block as the program prints a real one."""
        header = 2 * self.word_bytes
        return (-1, block.size - header) if block.is_mapped else (block.start + header, block.size - self.word_bytes)

    def heap_before(self, offset, *arguments):
        """Returns a simulated heap whose next block will lie at this offset."""
        heap = Heap(self.word_bytes, *arguments)
        heap.allocate_written(offset - 3 * self.word_bytes, ROW)
        return heap


@pytest.fixture(scope="module", params=["native", "armv7"])
def glibc(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("malloc") / "replay"
    compiler = "gcc" if request.param == "native" else "arm-linux-gnueabihf-gcc"
    subprocess.run([compiler, "-O1", "-fno-builtin", "-xc", "-", "-o", program], input=REPLAY, text=True, check=True)
    if request.param == "native":
        return Glibc([program], 8)
    return Glibc(["qemu-arm", "-L", "/usr/arm-linux-gnueabihf", program], 4)


def assert_agreement(glibc, steps, threshold=None):
    steps = [FIRST_STEP, *steps]
    truths = glibc.replay([("t", 0, threshold, 0), *steps])[1:] if threshold else glibc.replay(steps)
    heap, blocks = glibc.heap_before(truths[0][0], threshold), {}
    for step, (offset, usable, resident) in zip(steps, truths, strict=True):
        operation, number, first, second = step
        if operation == "m":
            blocks[number] = heap.allocate(first, ROW)
            assert glibc.place_of(blocks[number]) == (offset, usable), step
        elif operation == "w":
            heap.write(blocks[number], first, second)
        else:
            heap.free(blocks.pop(number))
        # qemu keeps the pages of a heap that was trimmed. The links in a free chunk may reach into one more page.
        if glibc.word_bytes == 8:
            assert 0 <= resident - heap.resident_bytes <= PAGE_BYTES, step


def random_steps(seed, largest):
    chance, sizes = random.Random(seed), {}
    for number in range(250):
        # The blocks grow, so that the threshold has cause to rise again and again. Then most of them are freed.
        if sizes and chance.random() < (0.4 if number < 180 else 0.8):
            dead = chance.choice(list(sizes))
            del sizes[dead]
            yield "f", dead, 0, 0
            continue
        most = 200 * KIB * (largest / (200 * KIB)) ** (number / 250)
        size = sizes[number] = chance.randrange(2 * KIB, round(most / chance.choice([1, 1, 10])))
        yield "m", number, size, 0
        start = chance.choice([0, chance.randrange(size)])
        yield "w", number, start, chance.choice([0, size - start, chance.randrange(size - start)])


@pytest.mark.compiler
@pytest.mark.parametrize("threshold", [None, 64 * KIB])
@pytest.mark.parametrize("seed", range(4))
def test_blocks_lie_where_glibc_puts_them_and_the_same_pages_are_resident(glibc, seed, threshold):
    assert_agreement(glibc, random_steps(seed, largest=2 * MIB), threshold)


@pytest.mark.compiler
@pytest.mark.parametrize("limit", [128 * KIB, 512 * KIB, 32 * MIB])
@pytest.mark.parametrize("below", [-PAGE_BYTES, 0, 100, PAGE_BYTES + 100])
def test_a_freed_mapping_raises_the_threshold_as_far_as_in_glibc(glibc, limit, below):
    size = limit - below
    assert_agreement(glibc, [("m", 0, 100 * KIB, 0), *[("m", 1, size, 0), ("f", 1, 0, 0)] * 3])


@pytest.mark.compiler
@pytest.mark.parametrize("spare", [8, 16, 32])
def test_a_free_chunk_is_split_only_if_the_rest_makes_a_chunk(glibc, spare):
    assert_agreement(glibc, [("m", 0, 5000, 0), ("m", 1, 5000, 0), ("f", 0, 0, 0), ("m", 0, 5000 - spare, 0)])


@pytest.mark.compiler
def test_an_aligned_block_leaves_the_fragments_that_it_does_in_glibc(glibc):
    real, header = set(), 2 * glibc.word_bytes
    for shift in range(0, 64, header):
        (before, usable, _), (offset, size, _) = glibc.replay([("m", 0, 2000 + shift, 0), ("a", 1, 10_000, 0)])
        real.add((offset - before - usable - glibc.word_bytes, size))
    simulated = set()
    for seed in range(50):
        offset, size = glibc.place_of(Heap(glibc.word_bytes, None, 1, seed).allocate(10_000, ROW, aligned=True))
        simulated.add((offset - header, size))
    assert simulated == real


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_hold_the_live_blocks_and_add_up(seed):
    chance, heap, live = random.Random(seed), Heap(8, fragmentation=0.5, seed=seed), []
    for _ in range(200):
        if live and chance.random() < 0.45:
            heap.free(live.pop(chance.randrange(len(live))))
        else:
            live.append(heap.allocate_written(2 ** chance.randrange(8, 23), ROW, aligned=chance.random() < 0.5))
        rows = heap.rows()
        assert rows[ROW] == sum(block.size for block in live)
        assert rows[RowId.FREED_AFTER_LOADING] == heap.resident_bytes - rows[ROW] >= 0


def test_a_peak_has_the_rows_of_one_moment_and_the_next_starts_afresh():
    process = ProcessMemory(Heap(8))
    process.outside_heap[RowId.ENGINE_CODE] = MIB
    arena = process.heap.allocate(8 * MIB - 100, RowId.ARENA)
    process.heap.write(arena, 0, 3 * MIB - 100)
    process.free(arena)
    process.outside_heap[RowId.WEIGHTS_MAPPED] = 2 * MIB
    first, second = process.take_peak(), process.take_peak()
    assert (first.rows, first.requested) == ({RowId.ENGINE_CODE: MIB, RowId.ARENA: 3 * MIB}, {RowId.ARENA: 8 * MIB})
    assert (second.rows, second.requested) == ({RowId.ENGINE_CODE: MIB, RowId.WEIGHTS_MAPPED: 2 * MIB}, {})
