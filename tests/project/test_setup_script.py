"""What setup.py chooses on systems that the tests cannot run on."""

import sys

import pytest

import setup
from wheels.targets import PLATFORMS, targets_of


@pytest.fixture(autouse=True)
def no_compiler_found_yet():
    setup.installed_compiler.cache_clear()
    yield
    setup.installed_compiler.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """Makes setup.py see another machine, which has these compilers."""

    def pose(system, python_platform, compilers, processor="", macos=""):
        monkeypatch.setattr(sys, "platform", system)
        monkeypatch.setattr(setup.sysconfig, "get_platform", lambda: python_platform)
        monkeypatch.setattr(setup.platform, "machine", lambda: processor)
        monkeypatch.setattr(setup.platform, "mac_ver", lambda: (macos, (), processor))
        monkeypatch.setattr(setup, "_compiles", lambda command: command[0] in compilers)

    for name in ("CXX", "CUSEQ_BUILDS"):
        monkeypatch.delenv(name, raising=False)
    return pose


def builds():
    return [module.name.rpartition("._")[2] for module in setup.settings()["ext_modules"]]


@pytest.mark.parametrize(
    ("processor", "oldest", "expected"), [("x86_64", "10.15", ["baseline", "avx2"]), ("arm64", "11.0", ["baseline"])]
)
def test_a_universal2_python_for_an_old_macos_gets_the_kernels_of_its_processor(machine, processor, oldest, expected):
    machine("darwin", "macosx-10.9-universal2", ["c++"], processor, "14.5")
    assert builds() == expected
    assert setup.local_toolchain().compiler == ["c++", "-arch", processor, f"-mmacosx-version-min={oldest}"]
    assert setup.settings()["options"]["bdist_wheel"]["plat_name"] == f"macosx-{oldest}-{processor}"


def test_windows_takes_zig_even_beside_gcc(machine):
    machine("win32", "win-amd64", ["c++", "g++"])
    assert builds() == ["baseline", "avx2", "avx512"]
    assert setup.settings()["setup_requires"] == [setup.ZIG_REQUIREMENT]
    assert setup.local_toolchain().compiler == setup.ZIG


@pytest.mark.parametrize(
    ("description", "takes_zig"),
    [
        (("linux", "linux-x86_64", ["clang++"]), False),
        (("linux", "linux-x86_64", []), True),
        (("linux", "linux-loongarch64", []), False),
        (("darwin", "macosx-11.0-arm64", [], "arm64", "13.0"), True),
        (("darwin", "macosx-11.0-arm64", [], "arm64", "12.7.1"), False),
    ],
    ids=str,
)
def test_zig_is_required_only_where_it_is_needed_and_has_a_wheel(machine, description, takes_zig):
    machine(*description)
    assert setup.settings()["setup_requires"] == [setup.ZIG_REQUIREMENT] * takes_zig


@pytest.mark.parametrize("command", ["no-such-compiler", "false"])
def test_a_compiler_that_does_not_work_is_passed_over(monkeypatch, command):
    monkeypatch.setenv("CXX", command)
    assert setup.installed_compiler() is None


def test_every_python_that_is_claimed_has_one_wheel_for_each_platform():
    from packaging import tags

    made = {tag for target in targets_of(PLATFORMS) for tag in tags.parse_tag(target.tag)}
    for minor in range(10, 20):
        for platform in PLATFORMS:
            accepted = set(tags.cpython_tags((3, minor), [f"cp3{minor}"], [platform.tag]))
            assert len(made & accepted) == 1, (minor, platform.tag)
