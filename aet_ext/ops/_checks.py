"""Argument checks that several operators share. Each error says what was expected and what came."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
PIXELS = (*FLOATS, torch.uint8)
# Labels, which are moved and never blended.
MASKS = (torch.bool, torch.int32, torch.int64)
WARPABLE = (*PIXELS, torch.uint16, torch.int16, *MASKS)


def check_tensor(name: str, value: object, dtypes: tuple[torch.dtype, ...] = FLOATS) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"expected {name} to be a torch.Tensor, got {type(value).__name__}")
    if value.dtype not in dtypes:
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"expected the dtype of {name} to be one of {names}; got {value.dtype}")


def check_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(f"expected {name} on the device of {other_name}, {other.device}; got {value.device}")


def check_images(
    images: Tensor, dtypes: tuple[torch.dtype, ...] = PIXELS, *, channels_confirmed: bool
) -> None:
    check_tensor("images", images, dtypes)
    if images.dim() != 4:
        raise ValueError(f"expected images of shape N x C x H x W, got {tuple(images.shape)}")
    _, channels, height, width = images.shape
    if height == 0 or width == 0:
        raise ValueError(f"expected images of at least 1 x 1 pixels, got shape {tuple(images.shape)}")
    if not channels_confirmed and _looks_like_channels_at_the_end(channels, height, width):
        raise ValueError(
            f"expected images of shape N x C x H x W, got {tuple(images.shape)}, which looks like "
            f"N x H x W x C: pass images.permute(0, 3, 1, 2). If they do have {channels} channels, "
            "say so by giving one fill value a channel"
        )


def _looks_like_channels_at_the_end(channels: int, height: int, width: int) -> bool:
    """Feature maps have many channels too, but they are seldom tall and only a few pixels wide."""
    if width == 3:
        return channels >= 8 and height >= 8
    return (width == 1 or width == 4) and channels >= 16 and height >= 16


def checked_size(size: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = (
            side if isinstance(side, int | torch.SymInt) else operator.index(side) for side in size
        )
    except (TypeError, ValueError):
        raise TypeError(f"expected size to be two integers, (height, width); got {size!r}") from None
    if height < 1 or width < 1:
        raise ValueError(f"expected a size of at least (1, 1), got {size!r}")
    return height, width


def choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    """The position of `value`, which is how the kernels number their options."""
    if value not in choices:
        raise ValueError(f"expected {name} to be one of {', '.join(choices)}; got {value!r}")
    return choices.index(value)


def first_false(flags: Tensor) -> int | None:
    """Waits for the device. A meta tensor has no values to object to."""
    if flags.is_meta or flags.all():
        return None
    return int((~flags).nonzero()[0, 0])


def one_matrix_each(matrices: Tensor, name: str, batch: Tensor) -> Tensor:
    """`N x 3 x 3`, for the `N` items of `batch`, which the user knows as `name`."""
    check_tensor("matrices", matrices)
    check_device("matrices", matrices, name, batch)
    count, shape = batch.shape[0], matrices.shape
    if shape == (count, 3, 3):
        return matrices
    if shape[-2:] not in ((3, 3), (2, 3)) or shape[:-2] not in ((), (1,), (count,)):
        raise ValueError(
            f"expected matrices of shape {count} x 3 x 3 or {count} x 2 x 3, or one such matrix for all "
            f"the {name}; got {tuple(shape)}"
        )
    if shape[-2] == 2:
        last_row = torch.eye(3, dtype=matrices.dtype, device=matrices.device)[2:]
        matrices = torch.cat([matrices, last_row.expand(*shape[:-2], 1, 3)], -2)
    return matrices.expand(count, 3, 3)
