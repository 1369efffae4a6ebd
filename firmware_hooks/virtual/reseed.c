/* Gives the kernel's random generator a new key, from the seed on standard input.
 *
 * Virtual boards that resume from one saved state have the same key. A seed that is only written to /dev/urandom takes
 * effect up to a minute later, and BusyBox cannot make the request that hastens it. */
#include "../common/sys.h"

/* The numbers of RNDADDENTROPY and RNDRESEEDCRNG, the second of which old headers lack. */
enum { ADD_ENTROPY = 0x40085203, RESEED = 0x5207, SEED_BYTES = 32 };

__attribute__((used, noreturn)) void reseed_main(long *stack) {
  (void)stack;
  struct {
    int bits, bytes;
    uint8_t data[SEED_BYTES];
  } seed = {SEED_BYTES * 8, SEED_BYTES, {0}};
  int generator = dp_open("/dev/urandom", O_WRONLY);
  bool done = DP_SYS(read, 0, seed.data, SEED_BYTES) == SEED_BYTES &&
              DP_SYS(ioctl, generator, ADD_ENTROPY, &seed) == 0 && DP_SYS(ioctl, generator, RESEED, 0) == 0;
  for (;;) DP_SYS(exit_group, !done);
}

DP_DEFINE_START(reseed_main)
