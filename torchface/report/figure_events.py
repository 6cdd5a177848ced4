"""Adding figures to a TensorBoard event file.

TensorBoard's own writer would encode each figure again, and it computes its checksums in pure Python, which takes
half a second for the figures of one run.
"""

import io
import struct
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import google_crc32c
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from torchface.report.canvas import NamedFigure


def append_figures(folder: Path, figures: Iterable[NamedFigure], pngs: Mapping[str, bytes]) -> None:
    """Adds the figures to the event file that a SummaryWriter has written in this folder and closed."""
    (path,) = folder.glob("events.out.tfevents.*")
    with path.open("ab") as file:
        for figure in figures:
            width, height = Image.open(io.BytesIO(png := pngs[figure.name])).size
            image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
            value = Summary.Value(tag=f"{figure.section.lower()}/{figure.name}", image=image)
            event = Event(wall_time=time.time(), summary=Summary(value=[value])).SerializeToString()
            # The file is in the TFRecord format: each event follows its length, and each of the two has a checksum.
            file.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))


def _with_checksum(content: bytes) -> bytes:
    """TFRecord stores a CRC-32C whose bits are rotated by 15 places, with a constant added."""
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
