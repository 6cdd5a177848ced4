"""Reading and writing video, a frame at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from torchface.detection.cascade import opencv
from torchface.errors import UserError

VIDEO_SUFFIXES = frozenset("3gp avi m4v mkv mov mp4 mpeg mpg webm wmv".split())


class VideoReader:
    """The frames of a file, or of the camera with that index."""

    def __init__(self, source: str | Path | int) -> None:
        cv2 = opencv()
        if not isinstance(source, int) and not Path(source).is_file():
            raise UserError("there is no such file")
        # An absolute path, or OpenCV might take the name for an address.
        self.capture = cv2.VideoCapture(source if isinstance(source, int) else str(Path(source).resolve()))
        if not self.capture.isOpened():
            raise UserError(
                f"camera {source} cannot be opened" if isinstance(source, int) else "it is not a readable video"
            )
        self.rate = self.capture.get(cv2.CAP_PROP_FPS) or 25
        self.length = max(0, int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[Image.Image]:
        count = 0
        try:
            while (frame := self.capture.read()[1]) is not None:
                count += 1
                yield Image.frombuffer("RGB", frame.shape[1::-1], frame, "raw", "BGR", 0, 1)
        finally:
            self.capture.release()
        # The stated length is an estimate in some formats.
        if not count or count < 0.8 * self.length - 5:
            raise UserError(f"the video is cut off or damaged after {count:,} of about {self.length:,} frames")


class VideoWriter:
    def __init__(self, path: Path, rate: float, size: tuple[int, int]) -> None:
        cv2 = opencv()
        self.writer = cv2.VideoWriter(str(path.resolve()), cv2.VideoWriter_fourcc(*"mp4v"), rate, size)
        if not self.writer.isOpened():
            raise UserError(f"{path} cannot be written")

    def write(self, frame: Image.Image) -> None:
        self.writer.write(np.ascontiguousarray(np.asarray(frame)[:, :, ::-1]))

    def close(self) -> None:
        self.writer.release()
