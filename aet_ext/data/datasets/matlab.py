"""MATLAB files, which need an optional library."""

from typing import IO, Any

from aet_ext._errors import InputError


def load_matlab(file: IO[bytes]) -> dict[str, Any]:
    try:
        from scipy.io import loadmat
    except ImportError as error:
        raise InputError("SVHN and ImageNet's devkit need SciPy: pip install 'aet-ext[svhn]'") from error
    return loadmat(file)
