"""The keys that make a virtual board more like the user's: cma, modules and packages."""

import lzma

import pytest
from msgspec.structs import replace
from support.cli import measure

from devprof.base.units import MIB
from devprof.board.providers.virtual.boot import _check_cma
from devprof.board.providers.virtual.configure import alternative_links
from devprof.board.providers.virtual.modules import KernelModules
from devprof.errors import InputError
from devprof.target import load_target


@pytest.fixture
def kernel(tmp_path):
    """Returns a function that gives a made-up kernel's modules, for a target that asks for some."""
    for name, needs in {"vivid": "v4l2-tpg,videodev", "v4l2-tpg": "", "videodev": "mc", "mc": "", "ext4": ""}.items():
        (tmp_path / f"{name}.ko.xz").write_bytes(lzma.compress(f"\0depends={needs}\0".encode()))
    (tmp_path / "modules.builtin").write_text("kernel/drivers/dma-buf/udmabuf.ko\n")

    def modules(*wanted, kind="armv7-neon"):
        return KernelModules(tmp_path, replace(load_target(kind).virtual, modules=wanted))

    return modules


def test_a_module_is_loaded_after_those_that_it_needs(kernel):
    loaded = kernel('vivid n_devs=2 label="a b"').to_load()
    assert [(module.name, module.required) for module in loaded] == [
        ("ext4", False),
        *((name, True) for name in ("v4l2_tpg", "mc", "videodev", "vivid")),
    ]
    assert loaded[-1].parameters == ["n_devs=2", 'label="a b"']


def test_a_built_in_modules_parameters_go_to_the_kernel(kernel):
    assert kernel("udmabuf size_limit_mb=128").kernel_arguments() == ["udmabuf.size_limit_mb=128"]


@pytest.mark.parametrize(
    ("kind", "hint"), [("armv7-neon", "Did you mean 'vivid'"), ("aarch64-neon", 'kernel_package = "linux-image-arm64"')]
)
def test_a_module_that_the_kernel_lacks_is_refused(kernel, kind, hint):
    with pytest.raises(InputError, match="no module vivd") as caught:
        kernel("vivd", kind=kind)
    assert hint in caught.value.hint


def test_of_two_packages_links_the_one_with_the_higher_priority_is_made():
    install = "update-alternatives --install /usr/lib/libblas.so.3 libblas \\\n /usr/lib/{0}/libblas.so.3 {1}"
    links = alternative_links([install.format("openblas", 100), install.format("blas", 10), install.format("$x", 1)])
    assert links == {"/usr/lib/libblas.so.3": "/usr/lib/openblas/libblas.so.3"}


@pytest.mark.parametrize(("console", "words"), [("CmaTotal:   0 kB", "could not reserve"), ("", "has no CMA")])
def test_a_board_that_boots_without_its_cma_is_refused(console, words):
    _check_cma("CmaTotal:   65536 kB", 62 * MIB, 512 * MIB)
    with pytest.raises(InputError, match=words):
        _check_cma(console, 62 * MIB, 512 * MIB)


@pytest.mark.board
@pytest.mark.matrix
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('cma = "440MiB"', "could not reserve 440.0 MiB of CMA"),
        ('[virtual]\npackages = ["python3-numpi"]', "has no package"),
        ('[virtual]\nmodules = ["vivid n_dev=2"]', "unknown parameter 'n_dev'"),
    ],
)
def test_a_board_that_cannot_be_as_its_file_says_is_refused(tmp_path, keys, words):
    (tmp_path / "board.toml").write_text(f'extends = "armv7-neon"\n{keys}\n')
    assert words in measure("--on-board", "/bin/true", "-t", tmp_path / "board.toml", code=2)["error"]["message"]
