"""Builds the kernels with CMake and ninja, if there is a compiler. The metadata is in pyproject.toml."""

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
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

ROOT = Path(__file__).resolve().parent
PACKAGE = Path("aet_ext", "ops")
BUILD_INFO = "_build_info" + sysconfig.get_config_var("EXT_SUFFIX")
CPU_LIBRARY, CUDA_LIBRARY, NO_KERNELS = "libaet_cpu.so", "libaet_cuda.so", "no_kernels.txt"
DEFAULT_ARCHITECTURES = "7.5 8.0 9.0+PTX"
OLDEST_TORCH = (2, 11)


def wanted(variable: str) -> bool | None:
    """None leaves it to what the machine has."""
    value = os.environ.get(variable, "")
    if value not in ("", "0", "1"):
        raise PlatformError(f"{variable} must be 0, 1 or unset; it is {value!r}")
    return value == "1" if value else None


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


def find_torch() -> importlib.metadata.Distribution | None:
    """Also the one that pip hides from an isolated build, which saves fetching gigabytes for its headers."""
    for torch in importlib.metadata.distributions(
        name="torch", path=[*sys.path, sysconfig.get_path("platlib")]
    ):
        is_recent = tuple(map(int, re.findall(r"\d+", torch.version)[:2])) >= OLDEST_TORCH
        if is_recent and Path(torch.locate_file("torch/include")).is_dir():
            return torch
    return None


def has_apple_tools() -> bool:
    """Without them a Mac still has a `c++`, which only offers to install them."""
    found = subprocess.run(["xcode-select", "--print-path"], capture_output=True, text=True)
    return found.returncode == 0 and Path(found.stdout.strip(), "usr", "bin").is_dir()


def why_no_kernels() -> str:
    """Empty if they are to be built."""
    if wanted("AET_BUILD_KERNELS") is False:
        return "AET_BUILD_KERNELS was 0"
    if sys.platform == "win32":
        reason = "they do not build on Windows"
    elif compiler := os.environ.get("CXX", "").strip():
        find_program(compiler.split()[0], "Set CXX to a C++17 compiler, or unset it.")
        return ""
    elif sys.platform == "darwin":
        reason = "" if has_apple_tools() else "Apple's developer tools were not found"
    else:
        reason = "" if any(map(shutil.which, ("c++", "g++", "clang++"))) else "no C++ compiler was found"
    if reason and (wanted("AET_BUILD_KERNELS") or wanted("AET_BUILD_CUDA")):
        raise PlatformError(f"The kernels were asked for, but {reason}.")
    return reason


def builds_python_module() -> bool:
    """It alone ties a build to one version of Python, so wheels for others leave it out."""
    asked = wanted("AET_BUILD_PYBIND11")
    return Path(sysconfig.get_path("include"), "Python.h").exists() if asked is None else asked


def find_nvcc() -> str | None:
    if (asked := wanted("AET_BUILD_CUDA")) is False:
        return None
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [os.environ.get("CUDACXX"), home and f"{home}/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, (shutil.which(place) for place in places if place)), None)
    nvcc = nvcc and os.path.abspath(nvcc)
    if nvcc is None and asked:
        raise PlatformError("AET_BUILD_CUDA=1, but nvcc was not found. Set CUDA_HOME to the toolkit.")
    if nvcc and (complaint := why_nvcc_fails(nvcc)):
        if asked:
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
    if (torch := find_torch()) is None:
        raise PlatformError("aet-ext needs torch 2.11 or later to build. Run `pip install --upgrade torch`.")
    includes = ""
    if builds_python_module():
        includes = f"{sysconfig.get_path('include')};{find_package('pybind11') / 'include'}"
    return {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": find_program("ninja", "Run `pip install ninja`."),
        "AET_TORCH_DIR": torch.locate_file("torch"),
        "AET_TORCH_VERSION": torch.version,
        "AET_PYTHON_INCLUDES": includes,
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
        raise CompileError(
            f"aet-ext did not compile; the first error above says why.{remedy} "
            "AET_BUILD_KERNELS=0 installs it without kernels, to run on plain torch."
        ) from None


class BuildWithCMake(build_ext):
    def run(self) -> None:
        folder = ROOT / self.build_temp
        if reason := why_no_kernels():
            # pip hides what a build prints, so the package keeps the reason and gives it when it runs.
            print(f"Building without kernels, since {reason}.", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / NO_KERNELS).write_text(reason, encoding="utf-8")
            names = [NO_KERNELS]
        else:
            compile_in(folder, nvcc := find_nvcc())
            names = [CPU_LIBRARY] + [CUDA_LIBRARY] * bool(nvcc) + [BUILD_INFO] * builds_python_module()
        # In the repository root the sources shadow the installed package, so they get the results too.
        for destination in [ROOT] if self.inplace else [ROOT, Path(self.build_lib)]:
            package = destination / PACKAGE
            package.mkdir(parents=True, exist_ok=True)
            for name in names:
                # Renamed into place: writing over a library would crash a process that has it loaded.
                Path(shutil.copy(folder / name, package / f"new.{name}")).replace(package / name)
            for earlier in [*package.glob("*.so"), package / NO_KERNELS]:
                if earlier.name not in names:
                    earlier.unlink(missing_ok=True)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        if why_no_kernels():
            return "py3", "none", "any"
        python, abi, platform = super().get_tag()
        return (python, abi, platform) if builds_python_module() else ("py3", "none", platform)


setup(
    ext_modules=[Extension("aet_ext.ops._build_info", sources=[])],
    cmdclass={"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
    setup_requires=[] if why_no_kernels() or find_torch() else ["torch>={}.{}".format(*OLDEST_TORCH)],
)
