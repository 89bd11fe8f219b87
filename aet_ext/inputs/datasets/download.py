"""The only code of ours that reaches the network."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from ..._support import messages
from ..._support.errors import InputError


def download(name: str, root: Path) -> None:
    """Fetches a data set into `root`, unless it is there with the right checksums."""
    if name not in ("cifar10", "svhn"):
        raise InputError(
            f"{messages.option('download')}: {name} cannot be fetched without an account; put it in {root}"
        )
    from torchvision.datasets import CIFAR10, SVHN, utils

    if name == "cifar10":
        files = [(CIFAR10.url, CIFAR10.filename, CIFAR10.tgz_md5)]
    else:
        files = [SVHN.split_list["train"], SVHN.split_list["test"]]
    for url, filename, checksum in files:
        try:
            with redirect_stdout(sys.stderr):
                utils.download_url(url, root, filename, checksum)
        except (OSError, RuntimeError) as error:
            raise InputError(f"cannot download {url}: {error}. Fetch it yourself into {root}") from error
