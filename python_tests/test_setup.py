"""Which nvcc the build takes."""

import runpy
from pathlib import Path

import pytest
import setuptools
from setuptools.errors import PlatformError


@pytest.fixture
def find_nvcc(monkeypatch, tmp_path):
    monkeypatch.setattr(setuptools, "setup", lambda **keywords: None)
    for name in ("AET_BUILD_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    # As those before 11.8, it does not know compute capability 9.0.
    old = tmp_path / "nvcc"
    old.write_text(
        '#!/bin/sh\ncase "$*" in *compute_90*) echo "Unsupported gpu architecture" >&2; exit 1;; esac\n'
    )
    old.chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(old))
    return runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))["find_nvcc"]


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
