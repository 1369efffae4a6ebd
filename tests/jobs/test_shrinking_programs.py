"""`shrink` on programs whose memory under each setting is known."""

import subprocess
from pathlib import Path

import pytest
from support.cli import devprof, finding, one, refusal
from support.programs import MIB, PRELUDE

from devprof import api
from devprof.engines.plain import environment
from devprof.errors import InputError

# Eight threads take turns at an 8 MiB job, and glibc keeps each one's peak in its own arena.
POOL = (
    PRELUDE
    + """
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all;
static void *kept[16], *rows[200];
static void *serve(void *n) {
  kept[(long)n] = malloc(8);
  pthread_barrier_wait(&all);
  pthread_mutex_lock(&turn);
  for (int i = 0; i < 200; i++) memset(rows[i] = malloc(40000), 1, 40000);
  kept[8 + (long)n] = malloc(50000);
  for (int i = 0; i < 200; i++) free(rows[i]);
  pthread_mutex_unlock(&turn);
  pthread_barrier_wait(&all);
  return 0;
}
int main(int argc, char **argv) {
  pthread_t threads[8];
  pthread_barrier_init(&all, 0, 8);
  for (long i = 0; i < 8; i++) pthread_create(threads + i, 0, serve, (void *)i);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
  printf("%s served by %d\\n", argv[1], getpid());
  fflush(stdout);
  if (!strcmp(argv[1], "forever")) pause();
}"""
)
# Each setting saves memory, and all but the last at a price.
PRICES = (
    PRELUDE
    + """
int main(void) {
  char *arenas = getenv("MALLOC_ARENA_MAX"), *mapped = getenv("MALLOC_MMAP_THRESHOLD_");
  char *pad = getenv("MALLOC_TOP_PAD_");
  fill(arenas || mapped || pad ? 1 : getenv("MALLOC_TRIM_THRESHOLD_") ? 12 : 24);
  printf("answer %d\\n", arenas && *arenas == '1' ? 41 : 42);
  fputs(pad ? "other" : "same", fopen("result", "w"));
  if (mapped) abort();
  return arenas && *arenas == '2';
}"""
)
ANY_TIME = "100000%"


@pytest.fixture
def only(monkeypatch):
    """Leaves the search only some of its changes, since each costs a run."""

    def keep(*names):
        kept = tuple(change for change in environment.ALLOCATOR_CHANGES if change.name in names)
        monkeypatch.setattr(environment, "ALLOCATOR_CHANGES", kept)
        monkeypatch.setattr(environment, "PYTHON_CHANGES", ())
        monkeypatch.setattr(environment, "thread_changes", lambda cores: ())

    return keep


def shrunk(program, target, out, max_slowdown=ANY_TIME, **options):
    (result,) = api.shrink(api.make_request(program, **options), target, out=out, max_slowdown=max_slowdown).results
    return result


def counting_its_runs(folder, body):
    """Returns a program whose `body` has the number of its `run`, from 0."""
    return f"""{PRELUDE} int main(void) {{
      int counter = open("{folder}/runs", O_WRONLY | O_CREAT | O_APPEND, 0600), run = lseek(counter, 0, SEEK_END);
      {body}
      return write(counter, "x", 1) != 1;
    }}"""


def reasons(result):
    return {step.name: step.not_taken for step in result.shrink.steps}


@pytest.mark.compiler
def test_the_settings_that_are_handed_over_save_that_memory_without_devprof(compile_c, here, tmp_path):
    program, out = compile_c(POOL), tmp_path / "out"
    given = ("--env", "TOKEN=open-sesame", "--env", "MALLOC_TOP_PAD_=4096", "--max-slowdown", ANY_TIME)
    shrink = one("shrink", program, "-t", here, "--out", out, *given, "--", "all")["shrink"]
    lines = Path(shrink["environment_file"]).read_text().split()
    assert lines == ["MALLOC_ARENA_MAX=1"] and shrink["before"]["total_bytes"] > 50 * MIB
    timed = subprocess.run(["env", *lines, "/usr/bin/time", "-f%M", program, "all"], capture_output=True, check=True)
    assert int(timed.stderr) * 1024 == pytest.approx(shrink["after"]["total_bytes"], abs=2 * MIB)
    assert shrink["after"]["total_bytes"] < 15 * MIB
    assert {step["name"]: step["not_taken"] for step in shrink["steps"]}["no-top-pad"] == "--env has decided it"
    report = devprof("report", out).stdout
    assert report.startswith("SHRUNK") and "MALLOC_ARENA_MAX=1" in report
    assert not any(b"open-sesame" in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.mark.compiler
def test_a_setting_that_changes_the_output_a_file_or_the_ending_is_left(compile_c, here, tmp_path, only):
    only("one-arena", "two-arenas", "mmap-from-64k", "no-top-pad", "trim")
    result = shrunk(compile_c(PRICES), here, tmp_path / "out")
    assert result.shrink.settings == {"MALLOC_TRIM_THRESHOLD_": "0"}
    why = reasons(result)
    assert "answer #" in why["one-arena"] and "another result" in why["no-top-pad"]
    assert "status 1" in why["two-arenas"] and "SIGABRT" in why["mmap-from-64k"]


@pytest.mark.compiler
def test_a_setting_that_is_too_slow_is_left(compile_c, here, tmp_path, only):
    only("one-arena")
    program = compile_c(PRELUDE + 'int main(void) { if (getenv("MALLOC_ARENA_MAX")) usleep(600000); else fill(3); }')
    result = shrunk(program, here, tmp_path / "out", None)
    assert result.exit_code == 1 and "slower" in reasons(result)["one-arena"]
    assert not list((tmp_path / "out").rglob("settings.env"))


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("small_runs", "checks"),
    [((2, 5, 7, 9, 11, 13, 15), []), ((5, 7, 9), [True, False])],
    ids=["also as given", "only in the search"],
)
def test_memory_that_varies_by_itself_is_no_saving(compile_c, here, tmp_path, only, small_runs, checks):
    only("one-arena")
    # The run with the setting is the sixth, and two pairs of runs time it.
    small = " || ".join(f"run == {number}" for number in small_runs)
    program = compile_c(counting_its_runs(tmp_path, f"fill({small} ? 1 : 16);"))
    result = shrunk(program, here, tmp_path / "out")
    assert result.exit_code == 1 and result.shrink.settings == {}
    assert [check.passed for check in result.shrink.checks] == checks


@pytest.mark.compiler
def test_a_clock_that_moves_on_during_the_search_is_no_other_output(compile_c, here, tmp_path, only):
    only("one-arena")
    body = 'printf("minute %d\\n", run >= 5); fill(getenv("MALLOC_ARENA_MAX") ? 1 : 16);'
    result = shrunk(compile_c(counting_its_runs(tmp_path, body)), here, tmp_path / "out")
    assert result.shrink.settings == {"MALLOC_ARENA_MAX": "1"}


@pytest.mark.compiler
def test_a_program_that_fails_as_it_is_gets_no_settings(compile_c, here, tmp_path):
    result = one("shrink", compile_c("int main(void) { return 3; }"), "-t", here, "--out", tmp_path / "out", code=5)
    assert finding(result, "not-shrunk") and finding(result, "exit-status")


@pytest.mark.matrix
def test_a_service_keeps_its_threads_and_is_not_timed(compile_c, here, tmp_path):
    arguments = ("-t", here, "--out", tmp_path / "out", "--duration", 1, "--", "forever")
    result = one("shrink", compile_c(POOL), *arguments)
    assert result["shrink"]["settings"] == {"MALLOC_ARENA_MAX": "1"} and finding(result, "slowdown-not-checked")
    assert not any("threads" in name for tried in result["shrink"]["tried"] for name in tried["changes"])


def test_options_that_have_no_part_are_refused(tmp_path):
    assert "--env has no part" in refusal("shrink", "--example", "--out", tmp_path, "--env", "A=1").message
    with pytest.raises(InputError, match="deep has no part"):
        api.shrink(api.make_request("/bin/true", deep=True), out=tmp_path)
    with pytest.raises(InputError, match="its own options"):
        api.shrink(api.make_request("/bin/true"), out=tmp_path, threads=2)
