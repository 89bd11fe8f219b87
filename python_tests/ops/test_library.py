"""Loading the binaries, choosing the kernels, and what is said when there are none."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aet_ext import ops
from aet_ext.ops import _library, diagnosis, views, warp
from python_tests.ops.samples import assert_close, gradients, seeded
from python_tests.ops.test_autograd import every_operator, inputs_for_every_operator

PACKAGE = Path(ops.__file__).parent

pytestmark = pytest.mark.kernels


def run_python(code, folder=PACKAGE.parents[1], **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, text=True, capture_output=True)


def test_the_public_names():
    assert sorted(ops.__all__) == [
        "gaussian_nll",
        "homography_from_points",
        "reparameterize",
        "reparameterized_gaussian_nll",
        "warp_boxes",
        "warp_perspective",
        "warp_points",
    ]


@pytest.mark.slow
def test_the_environment_forces_an_instruction_set():
    code = "from aet_ext.ops.diagnosis import describe_build; print(describe_build()['instruction_set'])"
    assert run_python(code, AET_INSTRUCTION_SET="portable").stdout == "portable\n"
    assert "ImportError: AET_INSTRUCTION_SET is 'mmx'" in run_python(code, AET_INSTRUCTION_SET="mmx").stderr


def test_choosing_an_instruction_set_changes_the_code_that_runs():
    if len(supported := _library.supported_instruction_sets()) == 1:
        pytest.skip("this processor has only the portable kernels")
    before, zeros, noises = _library.instruction_set, torch.zeros(1000), []
    for name in (supported[0], supported[-1]):
        _library.use_instruction_set(name)
        noises.append(ops.reparameterize(zeros, zeros, generator=seeded("cpu", 0)))
    _library.use_instruction_set(before)
    assert not torch.equal(*noises)  # Only one has fused multiply-adds.
    assert_close(*noises)


@pytest.mark.slow
@pytest.mark.parametrize("message", ["is missing", "does not load"])
def test_kernels_that_are_lost_or_broken_are_an_error_with_a_remedy(tmp_path, message):
    copy = shutil.copytree(PACKAGE, tmp_path / "damaged_ops", ignore=shutil.ignore_patterns("libaet_*"))
    if message == "does not load":
        (copy / "libaet_cpu.so").write_bytes(b"not a library")
    last_line = run_python("import damaged_ops", tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert message in last_line
    assert "pip install" in last_line


def test_without_the_pybind11_module_the_library_describes_itself_alike(monkeypatch):
    monkeypatch.delattr(ops, "_build_info", raising=False)
    monkeypatch.setitem(sys.modules, "aet_ext.ops._build_info", None)
    assert _library._load_cpu_library() == _library.build_info


def test_loading_leaves_denormals_alone():
    assert torch.tensor(1e-40) * 2 > 0


def pretend_tensor(kind):
    return SimpleNamespace(is_cpu=False, is_meta=False, is_cuda=kind == "cuda", device=torch.device(kind))


def test_a_gpu_without_cuda_kernels_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(_library, "cuda_loaded", False)
    monkeypatch.setattr(_library, "_announced", set())
    with pytest.warns(UserWarning, match=r"runs slower plain torch.*AET_BUILD_CUDA=1") as caught:
        assert not any(_library.has_kernel(pretend_tensor("cuda")) for _ in range(2))
    assert len(caught) == 1


def test_the_cuda_library_implements_every_operator():
    if not _library.cuda_loaded:
        pytest.skip("the CUDA library was not built, or this torch has no CUDA")
    cpu, cuda = (
        {
            name
            for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)
            if name.startswith("aet_ext::")
        }
        for key in ("CPU", "CUDA")
    )
    assert cuda
    assert cuda == cpu


def test_a_device_with_no_kernel_is_announced_once(monkeypatch):
    monkeypatch.setattr(_library, "_announced", set())
    with pytest.warns(UserWarning, match="no kernels for this mps device") as caught:
        assert not any(_library.has_kernel(pretend_tensor("mps")) for _ in range(2))
    assert len(caught) == 1


def kernels_run_by(function):
    names = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            names.add(operator.name())
            return operator(*arguments, **keywords or {})

    with Recorder():
        function()
    return {name.removeprefix("aet_ext::") for name in names if name.startswith("aet_ext::")}


def test_the_twins_can_stand_in_for_every_kernel(monkeypatch):
    inputs = inputs_for_every_operator("cpu")

    def results():
        images = inputs[0]
        sample = ops.reparameterize(images, images, generator=seeded("cpu", 0))
        loss = ops.reparameterized_gaussian_nll(*[images] * 4, generator=seeded("cpu", 0), reduction="none")
        return sample, loss, ops.warp_perspective(images, torch.eye(3)), *gradients(every_operator, inputs)

    expected = results()
    assert kernels_run_by(results) >= {"gaussian_nll", "reparameterize", "sample_views", "warp_perspective"}
    for module in (_library, views, warp):
        monkeypatch.setattr(module, "has_kernel", lambda tensor: False)
    assert kernels_run_by(results) == set()
    for result, reference in zip(results(), expected, strict=True):
        assert_close(result, reference, atol=1e-4)
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x in results()[:3])
    with pytest.raises(ValueError, match="index 0 is singular"):
        ops.warp_perspective(inputs[0], torch.ones(3, 3))


def test_the_build_is_described_in_json():
    build = json.loads(json.dumps(diagnosis.describe_build()))
    assert build["instruction_set"] in build["instruction_sets_supported"]
    assert "portable" in build["instruction_sets_built"]
    assert build["cuda_built"] == (PACKAGE / "libaet_cuda.so").exists() == bool(build["cuda_architectures"])


def test_the_doctors_checks_pass(backend):
    checks = diagnosis.check_kernels(backend)
    assert {check.name for check in checks} > set(ops.__all__) - {"warp_boxes", "warp_points"}
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_the_doctors_checks_can_fail(monkeypatch, factor):
    monkeypatch.setattr(diagnosis, "gaussian_nll", lambda *x: factor * ops.gaussian_nll(*x))
    failed = [check.name for check in diagnosis.check_kernels(torch.device("cpu")) if not check.passed]
    assert failed == ["gaussian_nll", "gaussian_nll backward"]
