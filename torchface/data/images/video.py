"""Reading and writing video, a frame at a time: files through PyAV, and cameras through OpenCV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from torchface.detection.cascade import opencv
from torchface.errors import MissingExtraError, UserError, counted

VIDEO_SUFFIXES = frozenset("3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv webm wmv".split())
USUAL_RATE = 25
MAX_FRAME_PIXELS = 8192 * 4320
# A file is cut off if its sound and picture both end this many seconds before its stated length.
LENGTH_SLACK = 0.5
# These containers state their length exactly. For the others FFmpeg may only estimate it, so they get more slack.
EXACT_FORMATS, ESTIMATED_LENGTH_SLACK = ("matroska", "mp4"), 0.2
# FFmpeg's numbers for the colours of HD video (BT.709), for colours that are not stated, and for video's usual range.
BT709, UNSPECIFIED, LIMITED_RANGE = 1, 2, 1
HD_HEIGHT = 720
# What brings a frame upright, by the signs of the first four numbers of its display matrix.
_TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


class FrameFacts(NamedTuple):
    """What a copy needs to play as the original does. A frame of a file has these in its `info["video"]`."""

    time: float | None = None  # seconds from the first frame
    primaries: int = BT709
    transfer: int = BT709


def _av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise MissingExtraError('Video needs the photos extra: pip install ".[photos]", or pip install av') from None
    return av


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Opens a video. FFmpeg is given the open file, so that it can never take the file's name for a web address."""
    av = _av()
    if not path.is_file():
        raise UserError("there is no such file")
    try:
        # FFmpeg may decode a frame just to open the file, so it must know the limit too. It counts some padding.
        limit = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
        with path.open("rb") as file, av.open(file, options=limit) as container:
            if not container.streams.video:
                raise UserError("it holds no video")
            if not (decoder := container.streams.best("video").codec_context):
                raise UserError("there is no decoder for its video")
            if not 0 < decoder.width * decoder.height <= MAX_FRAME_PIXELS:
                raise UserError(
                    f"its frames have no readable size, or are over the limit of {MAX_FRAME_PIXELS:,} pixels"
                )
            decoder.options = limit
            yield container
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"it is not a readable video ({error.strerror})") from None


class VideoReader:
    """A file's frames as a player shows them, or those of the camera with that index. `rate` is in frames a second."""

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
    """The frames of a file.

    The number of frames that a file states is only an estimate. So damage is recognised by the decoder's errors, and by
    frames that end before the stated length.
    """
    count, lost, reached, start = 0, 0, 0.0, None
    with _opened(path) as container:
        video = container.streams.best("video")
        for packet in container.demux():
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((time + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not video:
                continue
            try:
                frames = packet.decode()
            except _av().InvalidDataError:
                lost += bool(count)  # a recording may start between two key frames
                continue
            for frame in frames:
                count, start = count + 1, frame.time if start is None else start
                image = _as_shown(frame, video.sample_aspect_ratio or 1)
                colors = (BT709 if tag in (0, UNSPECIFIED) else tag for tag in (frame.color_primaries, frame.color_trc))
                image.info["video"] = FrameFacts(None if frame.time is None else frame.time - start, *colors)
                yield image
        stated = (container.duration or 0) / _av().time_base
        # The last frame may not say how long it is shown.
        slack = LENGTH_SLACK + reached / max(1, count)
        if not any(name in container.format.name for name in EXACT_FORMATS):
            slack += ESTIMATED_LENGTH_SLACK * stated
    if not count or (reached and reached < stated - slack):
        raise UserError(f"the video is cut off or damaged after {reached:.1f} of {stated:.1f} seconds")
    if lost:
        raise UserError(f"the video is cut off or damaged, and {counted(lost, 'frame')} could not be decoded")


def _as_shown(frame: Any, pixel_aspect: Fraction | int) -> Image.Image:
    """In RGB, with square pixels, and turned or mirrored as its display matrix says."""
    width, height = (
        max(frame.width, round(frame.width * pixel_aspect)),
        max(frame.height, round(frame.height / pixel_aspect)),
    )
    if width * height > MAX_FRAME_PIXELS:
        raise UserError(f"its frames are over the limit of {MAX_FRAME_PIXELS:,} pixels")
    # Players take HD video that does not state its colours to have those of HD.
    is_hd = frame.colorspace == UNSPECIFIED and min(frame.width, frame.height) >= HD_HEIGHT
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24", src_colorspace="ITU709" if is_hd else None)
    image = Image.fromarray(pixels)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    signs = tuple(np.sign(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]]).tolist())
    return image.transpose(_TRANSPOSES[signs]) if signs in _TRANSPOSES else image.rotate(frame.rotation, expand=True)


class VideoWriter:
    """Writes H.264 in an MP4 file, which browsers play. `size` is the width and height."""

    TICKS_A_SECOND = 90_000

    def __init__(self, path: Path, rate: float, size: tuple[int, int], facts: FrameFacts | None = None) -> None:
        av, facts = _av(), facts or FrameFacts()
        self._name, self._rate, self._count, self._last_tick = path.name, rate, 0, -1
        self._open = ExitStack()
        self._container = self._open.enter_context(av.open(self._open.enter_context(path.open("wb")), "w", "mp4"))
        # Browsers want colour at half the resolution, which needs even sides.
        width, height = (side + side % 2 for side in size)
        self._size = {"width": width, "height": height}
        self._stream = self._container.add_stream(
            "h264",
            Fraction(rate).limit_denominator(1001),
            # Without B-frames, frames are stored in order, and the file's stated length is right at any frame rate.
            options={"preset": "veryfast", "crf": "20", "bf": "0"},
            pix_fmt="yuv420p",
            **self._size,
        )
        encoder = self._stream.codec_context
        encoder.time_base = Fraction(1, self.TICKS_A_SECOND)
        encoder.colorspace, encoder.color_range = BT709, LIMITED_RANGE
        encoder.color_primaries, encoder.color_trc = facts.primaries, facts.transfer

    def write(self, image: Image.Image, time: float | None = None) -> None:
        """Adds a frame at a `time` in seconds. Without one, frames follow each other at the video's rate."""
        frame = _av().VideoFrame.from_image(image)
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG", **self._size)
        tick = round((self._count / self._rate if time is None else time) * self.TICKS_A_SECOND)
        self._count, self._last_tick = self._count + 1, max(tick, self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, Fraction(1, self.TICKS_A_SECOND)
        with self._writing():
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._writing(), self._open:
            self._container.mux(self._stream.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk reaches us through FFmpeg, as one of its own errors."""
        try:
            yield
        except (_av().FFmpegError, OSError) as error:
            raise OSError(
                error.errno, "it could not be written, perhaps because the disk is full", self._name
            ) from None
