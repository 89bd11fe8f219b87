"""What the build makes of each kind of machine, and the package that it gives where there is no compiler."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import setuptools
from setuptools.errors import CompileError, PlatformError

from aet_ext.ops import _library
from python_tests.support import TINY, aet, class_folder

ROOT = Path(__file__).parents[1]
VARIABLES = ("AET_BUILD_CUDA", "AET_BUILD_KERNELS", "AET_BUILD_PYBIND11", "AET_KERNELS", "CXX")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its compilers are shell scripts")


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def build(monkeypatch):
    monkeypatch.setattr(setuptools, "setup", lambda **keywords: None)
    for name in (*VARIABLES, "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    return SimpleNamespace(**runpy.run_path(str(ROOT / "setup.py")))


@pytest.fixture
def find_nvcc(build, monkeypatch, tmp_path):
    # As those before 11.8, it does not know compute capability 9.0.
    script = 'case "$*" in *compute_90*) echo "Unsupported gpu architecture" >&2; exit 1;; esac'
    monkeypatch.setenv("CUDACXX", program(tmp_path / "nvcc", script))
    return build.find_nvcc


def test_too_old_an_nvcc_leaves_cuda_out_and_says_why(find_nvcc, capsys):
    assert find_nvcc() is None
    assert "Unsupported gpu architecture" in capsys.readouterr().err


def test_it_is_an_error_if_cuda_was_asked_for(find_nvcc, monkeypatch):
    monkeypatch.setenv("AET_BUILD_CUDA", "1")
    with pytest.raises(PlatformError, match="Unsupported gpu architecture"):
        find_nvcc()


def test_it_serves_for_the_cards_that_it_knows(find_nvcc, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5 8.6+PTX")
    assert find_nvcc() == str(tmp_path / "nvcc")


def test_a_compiler_on_the_path_is_used_except_on_windows(build, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no C++ compiler" in build.why_no_kernels()
    program(tmp_path / "clang++", "")
    assert build.why_no_kernels() == ""
    monkeypatch.setattr(sys, "platform", "win32")
    assert "Windows" in build.why_no_kernels()


def test_a_macs_stub_is_no_compiler(build, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    program(tmp_path / "c++", "exit 1")
    program(tmp_path / "xcode-select", "exit 2")
    assert "developer tools" in build.why_no_kernels()
    program(tmp_path / "xcode-select", f"echo {tmp_path}")  # As after an upgrade has removed them.
    assert "developer tools" in build.why_no_kernels()
    (tmp_path / "usr/bin").mkdir(parents=True)
    assert build.why_no_kernels() == ""


@pytest.mark.parametrize("variable", ["AET_BUILD_KERNELS=1", "AET_BUILD_CUDA=1", "CXX=no-such-compiler"])
def test_kernels_that_were_asked_for_need_a_compiler(build, monkeypatch, tmp_path, variable):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(*variable.split("="))
    with pytest.raises(PlatformError, match="compiler"):
        build.why_no_kernels()


def test_a_compiler_that_fails_is_an_error(build, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", program(tmp_path / "c++", "exit 1"))
    assert build.why_no_kernels() == ""
    with pytest.raises(CompileError, match="AET_BUILD_KERNELS=0"):
        build.compile_in(tmp_path / "build", None)


def test_without_pythons_headers_only_the_python_module_is_left_out(build, monkeypatch, tmp_path):
    usual = sysconfig.get_path
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path if name == "include" else usual(name))
    assert build.cmake_settings(None)["AET_PYTHON_INCLUDES"] == ""
    (tmp_path / "Python.h").touch()
    assert str(tmp_path) in build.cmake_settings(None)["AET_PYTHON_INCLUDES"]


@pytest.mark.slow
def test_with_no_compiler_it_installs_and_learns_the_same_and_says_so_once(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT / "aet_ext", source / "aet_ext", ignore=shutil.ignore_patterns("*.so", "__pycache__")
    )
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    bare = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    bare |= {"PATH": str(tmp_path), "PYTHONPATH": str(installed)}

    def python(*arguments, folder=tmp_path):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=bare, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    python("-c", "from setuptools import build_meta; build_meta.build_wheel('..')", folder=source)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)

    findings = json.loads(python("-m", "aet_ext", "doctor", "--json").stdout)
    assert findings["ok"] and not findings["build"]["kernels"]
    advice = findings["build"]["advice"]
    assert "no C++ compiler was found" in advice and "apt install g++" in advice

    train = ["train", class_folder(tmp_path / "data"), "--method", "sat", "--steps", 4, *TINY, "--out"]
    assert python("-m", "aet_ext", *train, "plain").stderr.count(advice) == 1
    if not _library.absence:
        assert "plain torch" not in aet(*train, tmp_path / "usual").err
        plain, usual = (
            json.loads((tmp_path / name / "metrics.jsonl").read_text().splitlines()[-1])["loss"]
            for name in ("plain", "usual")
        )
        assert plain == pytest.approx(usual, rel=0.02)
