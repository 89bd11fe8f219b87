"""Runs the operators' tests on the CUDA kernels' threads, on the host, under AddressSanitizer."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.kernels]


def runtime(name):
    path = Path(subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip())
    if not path.is_absolute():
        pytest.skip(f"g++ has no {name}")
    return str(path)


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's AddressSanitizer, which needs Linux")
def test_every_thread_of_every_grid_agrees_with_the_twins(tmp_path):
    preloaded = f"{runtime('libasan.so')} {runtime('libstdc++.so')}"
    library, torch_folder = tmp_path / "libcuda_on_host.so", Path(torch.__file__).parent
    command = "g++ -std=c++17 -Og -shared -fPIC -fvisibility=hidden -DTORCH_TARGET_VERSION=0x020a000000000000"
    command += (
        " -fsanitize=address,alignment,signed-integer-overflow,float-cast-overflow -fno-sanitize-recover=all"
    )
    paths = [f"-I{ROOT / 'csrc'}", f"-isystem{torch_folder / 'include'}", f"-L{torch_folder / 'lib'}"]
    subprocess.run(
        [*command.split(), *paths, HERE / "cuda_on_host.cpp", "-ltorch_cpu", "-o", library], check=True
    )

    environment = os.environ | {
        "AET_TEST_CUDA_ON_HOST": str(library),
        "CUDA_VISIBLE_DEVICES": "",
        "LD_PRELOAD": preloaded,
        # New memory is filled with NaN, so an element that no thread writes fails its test.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=16777216",
    }
    options = ["-q", "-x", "--capture=no", "-p", "no:cacheprovider", "-k", "cuda-on-host and not kornia"]
    child = subprocess.run(
        [sys.executable, "-m", "pytest", *options, HERE],
        cwd=ROOT,
        env=environment,
        text=True,
        capture_output=True,
    )
    assert child.returncode == 0, child.stdout[-4000:] + child.stderr[-6000:]
    assert int(re.search(r"(\d+) launches on the host", child.stdout)[1]) > 1000
    assert int(re.search(r"(\d+) passed", child.stdout)[1]) > 400
