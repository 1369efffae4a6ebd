"""devprof's own memory on the host. Shared build machines often limit it, with `ulimit -v`."""

import errno
import gc
import os
import resource

from devprof.errors import InputError

_M_ARENA_MAX = -8


def _limit_kib() -> int | None:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min((limit // 1024 for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def _share_one_arena() -> None:
    """Makes all threads share one malloc arena. glibc reserves 64 MiB of addresses for each arena."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def reduce_own_use() -> None:
    """Reduces devprof's own use of memory and time. Call it before numpy is loaded or a thread is started."""
    # Short commands make many small objects and no garbage worth the collector's time.
    gc.set_threshold(200_000, 20, 20)
    # numpy's BLAS reserves 40 MiB for each core as it loads, and devprof has no work for it.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if _limit_kib() is not None:
        _share_one_arena()


def _is_refused_mapping(error: BaseException) -> bool:
    """Says whether a library or a thread's stack found no room. Python gives these errors no type of their own."""
    return any(words in str(error) for words in ("failed to map segment", "can't start new thread"))


def shortage(error: Exception) -> InputError | None:
    """Returns the error to report, if `error` means that devprof itself had too little memory."""
    limit = _limit_kib()
    is_plain = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
    if limit is not None and (is_plain or _is_refused_mapping(error)):
        return InputError(
            f"devprof ran out of memory on this machine, where it is limited to {limit:,} KiB.",
            "Raise the limit; see `ulimit -v` and `ulimit -d`.",
        )
    if is_plain:
        return InputError("devprof ran out of memory on this machine.", "Free some, or use a larger machine.")
    return None
