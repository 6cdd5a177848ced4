"""Reading and writing video, a frame at a time: files through PyAV, and cameras through OpenCV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from torchface.detection.cascade import opencv
from torchface.errors import MissingExtraError, UserError, counted

VIDEO_SUFFIXES = frozenset("3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv webm wmv".split())
USUAL_RATE = 25
# A file is cut off if its sound and picture both end before this share of its stated length, less a second.
MIN_LENGTH_SHARE = 0.8


def _av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise MissingExtraError('Video needs the photos extra: pip install ".[photos]", or pip install av') from None
    return av


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Python opens the file, so that FFmpeg never has to decode its name, or takes it for an address."""
    av = _av()
    if not path.is_file():
        raise UserError("there is no such file")
    try:
        with path.open("rb") as file, av.open(file) as container:
            if not container.streams.video:
                raise UserError("it holds no video")
            yield container
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"it is not a readable video ({error.strerror})") from None


class VideoReader:
    """The upright frames of a file, or of the camera with that index. `rate` is in frames a second."""

    def __init__(self, source: str | Path | int) -> None:
        if isinstance(source, int):
            cv2 = opencv()
            camera = cv2.VideoCapture(source)
            if not camera.isOpened():
                raise UserError(f"camera {source} cannot be opened")
            rate, self._frames = max(0, camera.get(cv2.CAP_PROP_FPS)), _camera_frames(camera)
        else:
            with _opened(Path(source)) as container:
                stream = container.streams.best("video")
                rate, self._frames = stream.average_rate or stream.guessed_rate, _file_frames(Path(source))
        self.rate = float(rate or USUAL_RATE)

    def __iter__(self) -> Iterator[Image.Image]:
        return self._frames


def _camera_frames(camera: Any) -> Iterator[Image.Image]:
    try:
        if (frame := camera.read()[1]) is None:
            raise UserError("the camera gives no picture")
        while frame is not None:
            yield Image.frombuffer("RGB", frame.shape[1::-1], frame, "raw", "BGR", 0, 1)
            frame = camera.read()[1]
    finally:
        camera.release()


def _file_frames(path: Path) -> Iterator[Image.Image]:
    """A file's count of its frames is only an estimate, so damage is told by the decoder and by the clock."""
    count, lost, reached = 0, 0, 0.0
    with _opened(path) as container:
        video = container.streams.best("video")
        for packet in container.demux():
            if packet.dts is not None:
                reached = max(reached, float((packet.dts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not video:
                continue
            try:
                frames = packet.decode()
            except _av().InvalidDataError:
                lost += bool(count)  # a recording may start between two key frames
                continue
            for frame in frames:
                count += 1
                image = Image.fromarray(frame.to_ndarray(format="rgb24"))
                yield image.rotate(frame.rotation, expand=True) if frame.rotation else image
        stated = (container.duration or 0) / _av().time_base
    if not count or (reached and reached < MIN_LENGTH_SHARE * stated - 1):
        raise UserError(f"the video is cut off or damaged after {reached:.1f} of {stated:.1f} seconds")
    if lost:
        raise UserError(f"the video is cut off or damaged, and {counted(lost, 'frame')} could not be decoded")


class VideoWriter:
    """Writes H.264 in an MP4 file, which browsers play. `size` is the width and height."""

    def __init__(self, path: Path, rate: float, size: tuple[int, int]) -> None:
        av = _av()
        self._open = ExitStack()
        self._container = self._open.enter_context(av.open(self._open.enter_context(path.open("wb")), "w", "mp4"))
        # Browsers want colour at half the resolution, which needs even sides.
        width, height = (side + side % 2 for side in size)
        picture = {"pix_fmt": "yuv420p", "width": width, "height": height}
        self._stream = self._container.add_stream(
            "h264", Fraction(rate).limit_denominator(1001), options={"preset": "veryfast", "crf": "20"}, **picture
        )

    def write(self, frame: Image.Image) -> None:
        self._container.mux(self._stream.encode(_av().VideoFrame.from_image(frame)))

    def close(self) -> None:
        with self._open:
            self._container.mux(self._stream.encode())
