"""Made-up boards, and the report that each kernel would print of one that has run out of memory."""

import random
from dataclasses import dataclass

KIB = 1024
KERNELS = ((3, 0), (3, 10), (4, 1), (4, 9), (4, 14), (4, 19), (5, 10), (6, 1), (6, 12))
NAMES = ("capture", "net.elf", "Web Content", "(sd-pam)", "3 cameras", "a) b", "kworker:1", "sshd", "7z", "日本")
PREFIXES = {
    "none": "",
    "dmesg": "[  640.201100] ",
    "dmesg -r": "<4>[  640.201100][  T431] ",
    "dmesg -T": "[Mon Mar  3 10:15:00 2025] ",
    "dmesg -x": "kern  :warn  : [  640.201100] ",
    "kmsg": "4,1207,640201100,-;",
    "journalctl": "Mar 03 10:15:00 board kernel: ",
    "syslog": "2025-03-03T10:15:00.123456+01:00 board kernel: [  640.201100] ",
    "BusyBox": "Jan  1 00:10:40 board kern.warn kernel: [  640.201100] ",
    "minicom": "[2025-03-03 10:15:00] [  640.201100] ",
    "quoted": "> ",
}
NOISE = (
    "eth0: link up, 100Mbps",
    "frame 17 free:3 pool:8 mapped:yes",
    "[   12] 3 workers ready",
    "supervisor: Killed process 9 (helper)",
    "systemd[1]: Started Daily apt upgrade.",
    "",
)


@dataclass
class MadeUpProcess:
    """Pages. All processes map the same pages of files."""

    pid: int
    name: str
    anon: int
    file: int
    swap: int

    @property
    def rss(self):
        return self.anon + self.file

    @property
    def total_vm(self):
        return 2 * self.rss + self.swap + 100


class MadeUpBoard:
    """A board whose figures are in pages, and add up. The first process is the victim."""

    def __init__(self, seed, kernel=None):
        pick = self.random = random.Random(seed)
        self.kernel, self.page = kernel or pick.choice(KERNELS), pick.choice((4, 4, 16, 64)) * KIB
        self.cache = pick.randrange(10, 200)
        self.processes = [
            MadeUpProcess(pid, name, pick.randrange(500, 90_000), pick.randrange(self.cache), pick.choice((0, 0, 70)))
            for pid, name in zip(pick.sample(range(2, 99_999), 6), pick.sample(NAMES, 6), strict=True)
        ]
        self.mapped = max(process.file for process in self.processes)
        self.anon = sum(process.anon for process in self.processes)
        self.locked = pick.choice((0, 300))
        self.shmem, self.ramfs, self.slab, self.tables, self.free, self.hidden, self.reserved = (
            pick.randrange(100, 20_000) for _ in range(7)
        )
        self.stacks, self.cma = 16, pick.choice((0, 4096)) if self.kernel >= (3, 19) else 0
        self.total = sum(
            (self.anon, self.cache, self.shmem, self.ramfs, self.slab, self.tables, self.stacks, self.free, self.hidden)
        )
        self.high = pick.choice((0, self.total // 3))

    def kib(self, pages):
        return f"{pages * self.page // KIB}kB"

    def _zones(self):
        on_lists = self.anon + self.shmem - self.locked
        stacks = f" kernel_stack:{self.kib(self.stacks)}"
        if self.kernel >= (4, 8):
            yield f"Node 0 active_anon:{self.kib(on_lists)} inactive_anon:0kB" + stacks * (self.kernel >= (5, 9))
        zones = [("Normal", self.total - self.high, self.reserved, 1), ("HighMem", self.high, 0, 0)]
        for name, managed, reserved, has_all in zones[: 2 if self.high else 1]:
            yield (
                f"{name} free:{self.kib(self.free * has_all)} min:128kB active_anon:{self.kib(on_lists * has_all)} "
                f"inactive_anon:0kB present:{self.kib(managed + reserved)}"
                + f" managed:{self.kib(managed)}" * (self.kernel >= (3, 8))
                + stacks * (has_all and self.kernel < (5, 9))
            )
            yield "lowmem_reserve[]: 0 0 0"
        yield f"Normal: {self.free}*{self.kib(1)} (UM) 0*{self.kib(2)} = {self.kib(self.free)}"

    def mem_info(self):
        yield "Mem-Info:" if self.kernel >= (4, 0) else "Mem-info:"
        yield f"active_anon:{self.anon + self.shmem - self.locked} inactive_anon:0 isolated_anon:0"
        yield f" active_file:{self.cache - 3} inactive_file:2 isolated_file:1"
        yield f" unevictable:{self.locked + self.ramfs} dirty:0 writeback:0 unstable:0"
        yield f" free:{self.free}" * (self.kernel < (4, 1)) + f" slab_reclaimable:0 slab_unreclaimable:{self.slab}"
        yield f" mapped:{self.mapped} shmem:{self.shmem} pagetables:{self.tables} bounce:0"
        yield f" free:{self.free} free_pcp:0 free_cma:0" * (self.kernel >= (4, 1))
        yield from self._zones()
        yield f"{self.cache + self.shmem + self.ramfs} total pagecache pages"
        yield "0 pages in swap cache"
        if self.kernel < (4, 0):
            yield from (f"{self.total + self.reserved} pages of RAM", f"{self.reserved} reserved pages")
            return
        yield from (f"{self.total + self.reserved} pages RAM", f"{self.high} pages HighMem/MovableOnly")
        yield f"{(self.reserved - self.cma * (self.kernel < (4, 3))) % 2**32} pages reserved"
        yield f"{self.cma} pages cma reserved"

    def _columns(self, process):
        if self.kernel < (3, 6):
            return {"cpu": 1, "oom_adj": -17}
        if self.kernel < (4, 15):
            return {"nr_ptes": 6} | ({"nr_pmds": 2} if self.kernel >= (4, 0) else {}) | {"swapents": process.swap}
        parts = {"rss_anon": process.anon, "rss_file": process.file, "rss_shmem": 0} if self.kernel >= (6, 8) else {}
        return parts | {"pgtables_bytes": 49152, "swapents": process.swap}

    def table(self):
        heading = " ".join(self._columns(self.processes[0]))
        yield f"[  pid  ]   uid  tgid total_vm      rss {heading} oom_score_adj name"
        for process in sorted(self.processes, key=lambda process: process.pid):
            figures = (1000, process.pid, process.total_vm, process.rss, *self._columns(process).values(), -250)
            yield f"[{process.pid:5}] {' '.join(f'{figure:7}' for figure in figures)} {process.name}"

    def kill(self):
        victim = self.processes[0]
        killed = (
            f"Killed process {victim.pid} ({victim.name}) total-vm:{self.kib(victim.total_vm)}, "
            f"anon-rss:{self.kib(victim.anon)}, file-rss:{self.kib(victim.file)}"
        )
        if self.kernel < (5, 0):
            parent = self.processes[1]
            yield f"Out of memory: Kill process {parent.pid} ({parent.name}) score 700 or sacrifice child"
            yield killed + ", shmem-rss:0kB" * (self.kernel >= (4, 5))
        else:
            yield f"oom-kill:constraint=CONSTRAINT_NONE,global_oom,task={victim.name},pid={victim.pid},uid=0"
            yield f"Out of memory: {killed}, shmem-rss:0kB, UID:0 pgtables:48kB oom_score_adj:0"

    def report(self):
        victim = self.processes[0]
        return [
            "cat invoked oom-killer: gfp_mask=0x24200ca(GFP_HIGHUSER_MOVABLE), order=0, oom_score_adj=0",
            "[<c0014200>] (dump_header) from [<c0015020>] (oom_kill_process+0x20/0x28)",
            *self.mem_info(),
            *self.table(),
            *self.kill(),
            f"oom_reaper: reaped process {victim.pid} ({victim.name}), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB",
        ]

    def as_logged(self, lines):
        """Returns the lines behind one of the prefixes, with other programs' lines among them."""
        prefix, logged = self.random.choice(list(PREFIXES.values())), []
        for line in lines:
            logged += [prefix + noise for noise in self.random.choices(NOISE, k=self.random.random() < 0.2)]
            logged.append(prefix + line)
        return logged
