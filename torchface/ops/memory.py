"""Refusing, before anything is allocated, work that would take all the memory."""

import psutil
import torch

from torchface.errors import TooLargeError

# Four times a colour image of the largest size. Settings that ask for more are a mistake on any machine.
MAX_NUMBERS_AN_IMAGE = 12 << 20
# Less than this is not worth asking the system about.
SMALL_BYTES = 1 << 28


def require_room(cause: str, device: torch.device, images: int, each: int, besides: int = 0) -> None:
    """Raises a TooLargeError unless there is memory for `each` float32 numbers for every image, and some `besides`.

    `cause` is the name of the stage that needs them, for the message.
    """
    if each > MAX_NUMBERS_AN_IMAGE:
        raise TooLargeError(
            f"{cause} needs {each:,} numbers for each image, over the limit of {MAX_NUMBERS_AN_IMAGE:,}. "
            "Lower its settings, or use smaller images."
        )
    needed = 4 * (images * each + besides)
    if needed > SMALL_BYTES and needed > (free := _free_bytes(device)):
        raise TooLargeError(
            f"{cause} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            "Lower its settings, or use smaller images."
        )


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
