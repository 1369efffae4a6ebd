import pytest
from msgspec.structs import replace
from support.cli import devprof, run_json

from devprof.base.units import duration, parse_size, plural, size
from devprof.errors import InputError
from devprof.target import ToolchainSettings, list_targets, load_target, parse_address
from devprof.target.catalog import describe_target


@pytest.mark.parametrize(
    ("text", "value"), [("4096", 4096), ("64MiB", 64 << 20), ("1.5 g", 3 << 29), ("2KB", 2048), (7, 7)]
)
def test_sizes(text, value):
    assert parse_size(text) == value


@pytest.mark.parametrize("text", ["", "-1", "1,5MiB", "1.5", "64 megs", "1e9", "MiB"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(InputError):
        parse_size(text)


def test_every_built_in_target_loads_and_survives_being_shown(tmp_path):
    targets = list_targets()
    assert {
        "x86",
        "x86-avx",
        "armv7-neon",
        "aarch64-neon-user",
        "de10-nano",
        "raspberry-pi-4",
        "raspberry-pi-5",
        "raspberry-pi-zero-2w",
        "ultra96",
    } <= targets.keys()
    for target in targets.values():
        (tmp_path / "shown.toml").write_text(describe_target(target))
        assert replace(load_target(tmp_path / "shown.toml"), file=target.file) == target


def test_extending_merges_tables_and_anchors_paths(tmp_path):
    (tmp_path / "base.toml").write_text(
        'extends = "de10-nano"\n[toolchain]\nprefix = "./sdk/arm-"\nflags = ["-DA"]\n[ssh]\nidentity_file = "key"\n'
    )
    (tmp_path / "lab.toml").write_text('extends = "base.toml"\nurl = "ssh://root@board"\n[ssh]\nhost_key = "ignore"\n')
    target = load_target(tmp_path / "lab.toml")
    assert (target.name, target.arch, target.cores, target.ssh.host_key) == ("lab", "armv7-neon", 2, "ignore")
    assert target.ssh.identity_file == str(tmp_path / "key")
    assert target.toolchain.prefix == f"{tmp_path}/./sdk/arm-"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('arch = "x86"\ncorse = 2', "Did you mean 'cores'"),
        ('arch = "x86"\n[toolchain]\nprefx = "a"', "Did you mean 'prefix'"),
        ('arch = "armv7"', "armv7-neon"),
        ('arch = "x86"\ncores = "two"', "cores"),
        ('arch = "x86"\nmemory = 512', "Give a unit"),
        ('extends = "bad.toml"', "extends itself"),
        ('extends = "de10"', "de10-nano"),
        ('format = 2\narch = "x86"', "Upgrade"),
        ('format = "1"\narch = "x86"', "Write: format = 1"),
        ("arch = \u201cx86\u201d", "curly quote"),
        ('url = "ssh://root:hunter2@board"', "DEVPROF_PASSWORD"),
        ('url = "ssh://board"\npassword = "hunter2"', "password_env"),
        ("", "neither url nor arch"),
    ],
)
def test_a_bad_target_file_names_its_fault(tmp_path, text, words):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=words) as caught:
        load_target(tmp_path / "bad.toml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_a_command_refuses_a_bad_target_file_without_showing_its_password(tmp_path):
    (tmp_path / "bad.toml").write_text('url = "ssh://root:hunter2@board"')
    done = devprof("estimate", "--example", "-t", tmp_path / "bad.toml", code=2)
    assert "DEVPROF_PASSWORD" in done.stderr and "hunter2" not in done.stderr + done.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_target_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "t.toml").write_bytes('# Gr\u00fc\u00dfe\r\narch = "x86"\r\ncores = 3\r\n'.encode(encoding))
    assert load_target(tmp_path / "t.toml").cores == 3


def test_addresses():
    assert parse_address("ssh://pi@Lab-Board:2222")[:4] == ("ssh", "Lab-Board", 2222, "pi")
    assert parse_address("ssh://[::1]:22")[1:3] == ("::1", 22)
    serial = parse_address("serial:///dev/ttyUSB0?baud=9600&user=root")
    assert (serial.path, serial.baud, serial.user) == ("/dev/ttyUSB0", 9600, "root")
    for url in (
        "ssh://-oProxyCommand=x",
        "serial://ttyUSB0",
        "serial:///dev/a?bad=1",
        "shh://board",
        "serial+socket://host",
        "ssh://a:port",
    ):
        with pytest.raises(InputError):
            parse_address(url)


@pytest.mark.slow
def test_add_list_and_show(tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    devprof("targets", "add", "bench", "ssh://root@board", "--extends", "raspberry-pi-4", "--tag", "lab", env=env)
    assert "ssh://root@board" in devprof("targets", "list", env=env).stdout
    assert run_json("targets show", "bench", env=env)["target"]["cores"] == 4
    assert "--replace" in devprof("targets", "add", "bench", "ssh://other", env=env, code=2).stderr


@pytest.mark.slow
def test_awkward_characters_survive_add_and_show(tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    tags = ['"a" \\ b\'', "\t\r\n\x1b[0m\x7f\x85", "\u00e9\u2028\u202e\U0001f600", "# = [x]", "\\<LAVA_SIGNAL>", ""]
    devprof("targets", "add", "odd", "ssh://root@board", *(f"--tag={tag}" for tag in tags), env=env)
    assert run_json("targets show", "odd", env=env)["target"]["tags"] == tags
    shown = devprof("targets", "show", "odd", env=env).stdout
    assert "\x1b" not in shown and "<LAVA_" not in shown
    (tmp_path / "shown.toml").write_text(shown)
    assert list(load_target(tmp_path / "shown.toml").tags) == tags


def test_amounts_as_they_are_shown():
    counts = (None, 0, 1023, 1024, 10239, 10240, (1 << 20) - 1, -(3 << 29))
    shown = ["unknown", "0 B", "1023 B", "1.00 KiB", "10.00 KiB", "10.0 KiB", "1024.0 KiB", "-1.50 GiB"]
    assert [size(count) for count in counts] == shown
    assert [size(count, signed=True) for count in (-1, 0, 1)] == ["-1 B", "0 B", "+1 B"]
    assert [duration(seconds) for seconds in (1, 0.001, 0.0005)] == ["1.0 s", "1.00 ms", "500 µs"]
    assert [plural(1, "pass"), plural(2, "pass"), plural(1000, "run")] == ["1 pass", "2 passes", "1,000 runs"]


def test_what_is_not_inherited(tmp_path):
    def load(text):
        (tmp_path / "child.toml").write_text(text)
        return load_target(tmp_path / "child.toml")

    real = load('extends = "armv7-neon"\nurl = "ssh://board"')
    assert (real.arch, real.virtual, real.cores, real.memory, real.tags) == ("armv7-neon", None, None, None, ())
    assert load('extends = "armv7-neon"\ncores = 1').virtual == load_target("armv7-neon").virtual
    (tmp_path / "base.toml").write_text(
        'arch = "x86"\navailable_memory = "9MiB"\n[toolchain]\nprefix = "a-"\nsysroot = "/s"\nflags = ["-DA"]'
    )
    child = load('extends = "base.toml"\nmemory = "20MiB"\n[toolchain]\ncxx = "clang++"')
    assert (child.available_memory, child.toolchain) == (None, ToolchainSettings(cxx="clang++", flags=("-DA",)))
