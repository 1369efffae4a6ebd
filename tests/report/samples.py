"""Results made by hand, and a way to open a page."""

from msgspec.structs import replace

from devprof.model import (
    STACKS,
    Execution,
    Finding,
    Fit,
    Frame,
    GrowingSite,
    Heap,
    Holder,
    JobMemory,
    Mark,
    Result,
    Run,
    Site,
    Stack,
    Stacks,
    SteadyGrowth,
    TimelinePoint,
)

KIB, MIB = 1 << 10, 1 << 20


def stack(path, held, **fields):
    frames = tuple(Frame(function=name, source=f"/src/radio.c:{10 + len(name)}") for name in path.split())
    return Stack(frames=frames, bytes=held, **fields)


def _load_at(line, held):
    return Stack(frames=(Frame(function="main", source=f"/src/app.py:{line}"), Frame(function="load")), bytes=held)


TWO_LOADS = (_load_at(17, 2 * MIB), _load_at(18, MIB), _load_at(17, MIB))


def site(function, held, line=1, module="radio"):
    return Site(function=function, source=function and f"/src/radio.c:{line}", module=module, bytes=held, blocks=1)


RADIO_STACKS = (
    stack("main open_queue grab", 6 * MIB, requested_bytes=6 * MIB, resident_bytes=MIB, site=1),
    stack("main serve remember grab", 3 * MIB, requested_bytes=3 * MIB, resident_bytes=3 * MIB, site=2),
    stack("main serve greet", 512, requested_bytes=512, resident_bytes=512, site=2),
    stack("main map_table", 0, kind="mapping", requested_bytes=8 * MIB, resident_bytes=4 * MIB, site=1),
    stack("", MIB - 512, requested_bytes=MIB - 512, resident_bytes=0),
)
RADIO = Result(
    program="radio",
    target="board",
    folder="board",
    stacks_file="stacks.json",
    run=Execution(seconds=10, stopped=True),
    heap=Heap(peak_bytes=10 * MIB, sites=(site("open_queue", 6 * MIB), site("remember", 3 * MIB), site(None, MIB))),
    job=JobMemory(rss_bytes=12 * MIB, anonymous_bytes=8 * MIB, heap_bytes=10 * MIB),
    fit=Fit(
        verdict="fits",
        basis="measured",
        needed_bytes=12 * MIB,
        available_bytes=64 * MIB,
        margin_bytes=52 * MIB,
        limit="the budget",
        limit_kind="budget",
    ),
    owners=(
        Holder(name="map_table", kind="mapping", bytes=4 * MIB, requested_bytes=8 * MIB, source="/src/radio.c:19"),
        Holder(name="remember", kind="site", bytes=3 * MIB, requested_bytes=3 * MIB, source="/src/radio.c:18"),
        Holder(name="libc.so.6", kind="row", bytes=2 * MIB),
        Holder(name="open_queue", kind="site", bytes=MIB, requested_bytes=6 * MIB, source="/src/radio.c:20"),
        *(Holder(name=f"libsmall{number}.so", kind="row", bytes=64 * KIB) for number in range(8)),
        Holder(name="others", kind="rest", bytes=1536 * KIB),
    ),
    timeline=tuple(
        TimelinePoint(seconds=second, rss_bytes=(2 + second) * MIB, anonymous_bytes=MIB, heap_bytes=second * MIB)
        for second in range(11)
    ),
    marks=(Mark(seconds=0, kind="phase", name="main"), Mark(seconds=10, kind="stop", name="SIGTERM")),
)
GROWTH = SteadyGrowth(
    verdict="grows",
    from_seconds=2,
    to_seconds=10,
    measure="heap",
    bytes_per_second=300 * KIB,
    seconds_until_full=180,
    limit="the budget",
    sites=(
        GrowingSite(
            site=site("remember", 3 * MIB, 18),
            bytes_per_second=300 * KIB,
            bytes_each=4 * KIB,
            stack=("main", "serve", "remember", "grab"),
        ),
    ),
)
GROWING = replace(RADIO, growth=GROWTH).adding(Finding(code="steady-growth", severity="warning", message="It grows."))


def saved(folder, *results, stacks=RADIO_STACKS):
    """Returns a run of `results`, whose stacks are in `folder`."""
    for result in results:
        if result.stacks_file:
            (folder / result.folder).mkdir(exist_ok=True)
            STACKS.save(folder / result.folder / result.stacks_file, Stacks.of(stacks))
    return Run(command="flash-and-measure", run_dir=str(folder), results=results)


def opened(browser, path, **options):
    """Returns the page, and a list that gains its errors and whatever it fetches."""
    page, problems = browser.new_page(**options), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.goto(path.as_uri())
    return page, problems
