"""Video files as cameras and editors leave them."""

import os
import sys
from contextlib import closing
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.helpers import python
from torchface import Recognizer, UserError, identify_video
from torchface.data.images import video as video_module
from torchface.data.images.video import FrameFacts, VideoReader, VideoWriter

RAMP = np.add.outer(3 * np.arange(48), np.arange(64)).astype(np.uint8)


def record(path, times, sound_seconds=0, **options):
    """A noisy ramp at each of `times`, in tenths of a second. MP4 marks frames before 0 as trimmed off."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream("mpeg4", 10, width=64, height=48)
        sound = container.add_stream("pcm_s16le", 8000, layout="mono") if sound_seconds else None
        for time in times:
            frame = av.VideoFrame.from_ndarray(RAMP + rng.integers(0, 40, RAMP.shape, np.uint8), "gray")
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for second in range(sound_seconds):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 8000 * second
            container.mux(sound.encode(silence))
    return path


def written(path, frames, size=(64, 48)):
    with closing(VideoWriter(path, 29.97, size)) as writer:
        for _ in range(frames):
            writer.write(Image.fromarray(RAMP).resize(size))
    return path


@pytest.mark.parametrize(
    ("name", "times", "sound_seconds"),
    [
        ("trimmed.mp4", range(-60, 20), 0),
        ("longer_sound.mkv", range(20), 9),
        ("variable_rate.mkv", [*range(10), *range(10, 200, 19)], 0),
        ("plain.avi", range(20), 0),
    ],
)
def test_a_sound_video_is_not_called_damaged(tmp_path, name, times, sound_seconds):
    assert len(list(VideoReader(record(tmp_path / name, times, sound_seconds)))) == 20


@pytest.mark.parametrize(
    ("name", "options"), [("a.mkv", {}), ("a.avi", {}), ("a.mp4", {}), ("a.mp4", {"movflags": "faststart"})]
)
def test_a_cut_off_video_is(tmp_path, name, options):
    content = record(path := tmp_path / name, range(100), **options).read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match=r"cut off|not a readable video"):
        list(VideoReader(path))


def test_a_title_that_is_not_utf8(tmp_path):
    path = record(tmp_path / "a.avi", range(5))
    path.write_bytes((whole := path.read_bytes()).replace(b"Lavf", "Café".encode("latin-1")))
    assert b"Lavf" in whole and len(list(VideoReader(path))) == 5


def test_a_portrait_video_is_upright(tmp_path):
    content = bytearray(written(path := tmp_path / "phone.mp4", 1).read_bytes())
    # A phone held upright stores its frames on their side, with this quarter turn clockwise in the track's header.
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(content)
    (frame,) = VideoReader(path)
    assert np.abs(np.asarray(frame.convert("L"), int) - np.rot90(RAMP, -1)).max() < 10


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_file_name(tmp_path):
    assert len(list(VideoReader(written(tmp_path / os.fsdecode(b"caf\xe9 %d:.mp4"), 3)))) == 3


def test_what_is_written_is_what_browsers_play(tmp_path):
    with av.open(str(written(tmp_path / "odd.mp4", 5, size=(63, 47)))) as container:
        (stream,) = container.streams
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.frames) == ("h264", "yuv420p", 5)
    assert VideoReader(tmp_path / "odd.mp4").rate == pytest.approx(29.97, abs=0.01)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"\.\[photos\]"):
        VideoReader(tmp_path / "clip.mp4")


def test_a_model_that_has_learned_nothing_says_so():
    with pytest.raises(UserError, match="fit first"):
        list(identify_video(Recognizer(), [RAMP]))


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_every_display_matrix(tmp_path, quarter_turns, is_mirrored):
    content = bytearray(written(path := tmp_path / "phone.mp4", 1).read_bytes())
    # The matrix moves the point (x, y), with y downwards, to (a x + c y, b x + d y).
    turn = np.linalg.matrix_power([[0, 1], [-1, 0]], quarter_turns)
    (a, b), (c, d) = np.diag([-1 if is_mirrored else 1, 1]) @ turn << 16
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([a, b, 0, c, d], ">i4").tobytes()
    path.write_bytes(content)
    (frame,) = VideoReader(path)
    expected = np.rot90(RAMP[:, ::-1] if is_mirrored else RAMP, -quarter_turns)
    assert np.abs(np.asarray(frame.convert("L"), int) - expected).max() < 10


def test_pixels_that_are_not_square_are_made_so(tmp_path):
    with av.open(str(path := tmp_path / "wide.mp4"), "w") as container:
        video = container.add_stream("mpeg4", 10, width=64, height=48)
        video.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux([*video.encode(av.VideoFrame.from_ndarray(RAMP, "gray")), *video.encode()])
    assert [frame.size for frame in VideoReader(path)] == [(128, 48)]


@pytest.mark.parametrize("kept", [0.82, 0.9])
def test_a_video_that_lacks_only_its_end_is_reported(tmp_path, kept):
    content = record(path := tmp_path / "a.mkv", range(300)).read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UserError, match=r"cut off or damaged after .* of 30.0 seconds"):
        list(VideoReader(path))


def test_huge_frames_are_refused_before_they_are_decoded(tmp_path, monkeypatch):
    path = written(tmp_path / "a.mp4", 1)
    for limit in (3000, 300):
        monkeypatch.setattr(video_module, "MAX_FRAME_PIXELS", limit)
        with pytest.raises(UserError, match=f"over the limit of {limit:,} pixels"):
            VideoReader(path)


@pytest.fixture
def model_file(small, tmp_path):
    Recognizer(reject=None).fit(small.train, small.labels).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_marked_copy_keeps_the_time_of_each_frame(cli, model_file, tmp_path):
    times = [*range(10), *range(10, 80, 9)]
    cli("identify", "--model", model_file, record(tmp_path / "a.mkv", times), "--annotate", "marked")
    with av.open("marked/a.mp4") as container:
        assert [frame.time for frame in container.decode()] == pytest.approx([time / 10 for time in times])
        assert container.duration / av.time_base == pytest.approx(7.4, abs=0.5)


def test_marked_copies_keep_their_colours(cli, model_file, tmp_path):
    green, profile = Image.new("RGB", (64, 48), (30, 200, 60)), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    green.save(tmp_path / "a.jpg", icc_profile=profile.tobytes())
    with closing(VideoWriter(tmp_path / "b.mp4", 10, green.size, FrameFacts(primaries=9, transfer=18))) as writer:
        writer.write(green)
    cli("identify", "--model", model_file, "a.jpg", "b.mp4", "--annotate", "marked")
    assert Image.open("marked/a.jpg").info["icc_profile"] == profile.tobytes()
    with av.open("marked/b.mp4") as container:
        (frame,) = container.decode()
    assert (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc) == (1, 1, 9, 18)
    luma = 16 + 219 / 255 * np.dot([0.2126, 0.7152, 0.0722], [30, 200, 60])  # by BT.709
    assert frame.to_ndarray()[20, 30] == pytest.approx(luma, abs=3)  # BT.601 would give 130


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits")
def test_a_full_disk_gives_a_message_and_no_half_of_a_copy(model_file, tmp_path):
    import resource

    words = "-m", "torchface", "identify", "--model", model_file, record(tmp_path / "a.mkv", range(300))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, 4096))
    outcome = python(*words, "--annotate", tmp_path / "marked", preexec_fn=limit)
    assert outcome.returncode == 2 and "disk is full" in outcome.stderr and "Traceback" not in outcome.stderr
    assert not (tmp_path / "marked").exists()
