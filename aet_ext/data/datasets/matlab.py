"""MATLAB files, which need an optional library."""

from typing import IO, Any

from ..._support import extras


def load_matlab(file: IO[bytes]) -> dict[str, Any]:
    extras.require("matlab", "reading SVHN or ImageNet's devkit")
    from scipy.io import loadmat

    return loadmat(file)
