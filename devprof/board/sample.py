"""Reads the whole board's memory, for the leak test."""

import re
import time

from devprof.board.session import Session
from devprof.capture.evidence import Sample
from devprof.capture.leak_records import FREE_HUGE_PAGES
from devprof.formats.meminfo import parse_meminfo

_FREE_HUGE_PAGES = re.compile(r"HugePages_Free:\s+(\d{1,15})")


def take_sample(session: Session) -> Sample:
    agent = session.agent
    strays, stray_bytes = agent.strays()
    # As root, reading this folds each core's pending counts into the totals.
    agent.select("/proc/sys/vm/stat_refresh")
    # Free pages on the per-CPU lists are missing from MemFree, and move to and from it in batches.
    for _ in range(3):
        listed = agent.field("/proc/zoneinfo", "count:")
        text = agent.text("/proc/meminfo")
        if agent.field("/proc/zoneinfo", "count:") == listed:
            break
    memory = parse_meminfo(text)
    if free_huge_pages := _FREE_HUGE_PAGES.search(text):  # taking one from the pool leaves MemFree as it is
        memory[FREE_HUGE_PAGES] = int(free_huge_pages[1]) * memory.get("Hugepagesize", 0)
    compressed_pages = agent.field("/proc/vmstat", "nr_zspages ")
    own = 0
    if session.target.capabilities.runs_on_host:
        with open("/proc/self/status") as status:
            own = parse_meminfo(status.read()).get("RssAnon", 0)
    return Sample(
        seconds=round(time.time(), 3),
        meminfo=memory,
        per_cpu_free_bytes=(listed or 0) * agent.page_bytes,
        strays=strays,
        stray_bytes=stray_bytes,
        own_bytes=own,
        compressed_bytes=(compressed_pages or 0) * agent.page_bytes,
    )
