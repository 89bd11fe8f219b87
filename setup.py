"""Builds the three binaries with CMake and ninja. The metadata is in pyproject.toml."""

import importlib.metadata
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

ROOT = Path(__file__).resolve().parent
PACKAGE = Path("aet_ext", "ops")
BUILD_INFO = "_build_info" + sysconfig.get_config_var("EXT_SUFFIX")
CPU_LIBRARY, CUDA_LIBRARY = "libaet_cpu.so", "libaet_cuda.so"
DEFAULT_ARCHITECTURES = "7.5 8.0 9.0+PTX"


def find_program(name: str, remedy: str) -> str:
    # An environment that is not activated has its programs beside its Python.
    program = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if program is None:
        raise PlatformError(f"aet-ext needs {name} to build, and it was not found. {remedy}")
    return program


def find_package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise PlatformError(f"aet-ext needs {name} to build. Install it, or let `pip install .` do so.")
    return Path(spec.origin).parent


def find_compiler() -> str:
    if sys.platform == "win32":
        raise PlatformError("aet-ext needs GCC or Clang and does not build on Windows itself. Use WSL.")
    remedy = (
        "Install a C++17 compiler (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), "
        "or set CXX to one."
    )
    found = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
    return find_program((os.environ.get("CXX") or found).split()[0], remedy)


def find_nvcc() -> str | None:
    wanted = os.environ.get("AET_BUILD_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise PlatformError(f"AET_BUILD_CUDA must be 0, 1 or unset; it is {wanted!r}")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [os.environ.get("CUDACXX"), home and f"{home}/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, (shutil.which(place) for place in places if place)), None)
    nvcc = nvcc and os.path.abspath(nvcc)
    if nvcc is None and wanted == "1":
        raise PlatformError("AET_BUILD_CUDA=1, but nvcc was not found. Set CUDA_HOME to the toolkit.")
    if nvcc and (complaint := why_nvcc_fails(nvcc)):
        if wanted == "1":
            raise PlatformError(f"AET_BUILD_CUDA=1, but {nvcc} cannot build for these GPUs:\n{complaint}")
        print(f"Building without CUDA kernels, since {nvcc} cannot build them:\n{complaint}", file=sys.stderr)
        return None
    return nvcc


def why_nvcc_fails(nvcc: str) -> str:
    """What it says of an empty file, if it is too old for the architectures or for the C++ compiler."""
    numbers = [entry.removesuffix("-real") for entry in cuda_architectures().split(";")]
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.cu").touch()
        command = [nvcc, "-std=c++17", *targets, *shlex.split(os.environ.get("CUDAFLAGS", ""))]
        if host := os.environ.get("CUDAHOSTCXX"):
            command.append(f"-ccbin={host}")
        result = subprocess.run([*command, "-c", "empty.cu"], cwd=folder, capture_output=True, text=True)
    return (result.stderr or f"exit status {result.returncode}") if result.returncode else ""


def cuda_architectures() -> str:
    """From torch's spelling, "8.0 9.0+PTX", to CMake's, "80-real;90"."""
    architectures = []
    for entry in (os.environ.get("TORCH_CUDA_ARCH_LIST") or DEFAULT_ARCHITECTURES).replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if match is None:
            raise PlatformError(f"TORCH_CUDA_ARCH_LIST takes entries like 8.6 or 9.0+PTX, not {entry!r}")
        architectures.append(match[1] + match[2] + ("" if match[3] else "-real"))
    return ";".join(architectures)


def cmake_settings(nvcc: str | None) -> dict[str, object]:
    find_compiler()
    return {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": find_program("ninja", "Run `pip install ninja`."),
        "AET_TORCH_DIR": find_package("torch"),
        "AET_TORCH_VERSION": importlib.metadata.version("torch"),
        "AET_PYTHON_INCLUDES": f"{sysconfig.get_path('include')};{find_package('pybind11') / 'include'}",
        "AET_PYTHON_SUFFIX": sysconfig.get_config_var("EXT_SUFFIX"),
        "AET_STRICT": os.environ.get("AET_STRICT", "0"),
        **({"CMAKE_CUDA_COMPILER": nvcc, "AET_CUDA_ARCHITECTURES": cuda_architectures()} if nvcc else {}),
    }


def compile_in(folder: Path, nvcc: str | None) -> None:
    cmake = find_program("cmake", "Run `pip install cmake`.")
    configure = [cmake, "--fresh", "-GNinja", "-S", str(ROOT), "-B", str(folder)]
    configure += [f"-D{name}={value}" for name, value in cmake_settings(nvcc).items()]
    # Configuring afresh recompiles everything, so it is done only when something has moved.
    stamp = folder / "settings.txt"
    settings = repr([configure, [os.environ.get(name) for name in ("CXX", "CXXFLAGS", "CUDAFLAGS")]])
    try:
        if not stamp.exists() or stamp.read_text() != settings:
            stamp.unlink(missing_ok=True)
            subprocess.run(configure, check=True)
            stamp.write_text(settings)
        subprocess.run([cmake, "--build", str(folder)], check=True)
    except subprocess.CalledProcessError:
        remedy = " If the fault is nvcc's, AET_BUILD_CUDA=0 builds the CPU kernels alone." if nvcc else ""
        raise CompileError(f"aet-ext did not compile; the first error above says why.{remedy}") from None


class BuildWithCMake(build_ext):
    def run(self) -> None:
        nvcc = find_nvcc()
        folder = ROOT / self.build_temp
        compile_in(folder, nvcc)
        # In the repository root the sources shadow the installed package, so they get the binaries too.
        for destination in [ROOT] if self.inplace else [ROOT, Path(self.build_lib)]:
            package = destination / PACKAGE
            package.mkdir(parents=True, exist_ok=True)
            for name in [BUILD_INFO, CPU_LIBRARY, *([CUDA_LIBRARY] if nvcc else [])]:
                # Renamed into place: writing over a library would crash a process that has it loaded.
                Path(shutil.copy(folder / name, package / f"new.{name}")).replace(package / name)
            if not nvcc:
                (package / CUDA_LIBRARY).unlink(missing_ok=True)


setup(
    ext_modules=[Extension("aet_ext.ops._build_info", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
)
