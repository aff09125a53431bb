import io
import json
import struct
from contextlib import closing
from fractions import Fraction

import av
import pytest
from helpers import red_box_predictor, red_boxes_on_black
from PIL import Image

from yolo4sod import InputError, detect_files
from yolo4sod.inference.video import VideoReader, VideoWriter

pytestmark = pytest.mark.usefixtures("two_threads")

RATE = Fraction(30_000, 1001)


def film(path, width=160, height=96, codec="libx264", pixel_format="yuv420p", frames=12):
    """A box that moves 4 pixels to the right in each frame."""
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, RATE, width=width, height=height, pix_fmt=pixel_format)
        for index in range(frames):
            pixels = red_boxes_on_black(width, height, [(4 * index, 10, 4 * index + 20, 40)])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path


def frames_of(path, out, **options):
    summary = detect_files(red_box_predictor(size=160), path, out, progress=False, **options)
    assert not summary.failures
    return json.loads((out / f"{path.stem}.json").read_text())["frames"]


@pytest.mark.parametrize("name", ["clip.MP4", "clip.avi", "clip.mts", "clip.mpg"])
@pytest.mark.parametrize("stride", [1, 5])
def test_frames_times_and_the_annotated_copy(tmp_path, name, stride):
    frames = frames_of(film(tmp_path / name), tmp_path / "out", frame_stride=stride)
    indices = range(0, 12, stride)
    times = pytest.approx([float(index / RATE) for index in indices], abs=1e-3)
    assert [frame["frame"] for frame in frames] == list(indices)
    assert [frame["time"] for frame in frames] == times
    lefts = [frame["detections"][0]["box"][0] for frame in frames]
    assert lefts == pytest.approx([4 * index for index in indices], abs=1)
    with av.open(tmp_path / "out" / "clip.mp4") as copy:
        assert copy.streams.video[0].average_rate == RATE / stride
        assert [frame.time for frame in copy.decode(video=0)] == times


def test_a_phone_held_upright(tmp_path):
    """The matrix in the track header says to turn the picture a quarter clockwise."""
    path = film(tmp_path / "phone.mp4")
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    first = frames_of(path, tmp_path / "out")[0]["detections"][0]
    assert first["box"] == pytest.approx([96 - 40, 0, 96 - 10, 20], abs=1)


@pytest.mark.parametrize("name", ["cut.avi", "cut.mkv"])
def test_a_cut_video_is_read_as_far_as_it_goes_and_reported(tmp_path, name):
    path = film(tmp_path / name, codec="ffv1", frames=300)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    summary = detect_files(red_box_predictor(size=160), path, tmp_path / "out", frame_stride=10)
    assert "cut short" in summary.failures[path] or "damaged" in summary.failures[path]
    assert json.loads((tmp_path / "out" / "cut.json").read_text())["frames"]


def test_joined_clips_go_on_in_time(tmp_path):
    path = film(tmp_path / "joined.mts", frames=30)
    path.write_bytes(2 * path.read_bytes())
    times = [frame.time for frame in VideoReader(path)]
    assert times == pytest.approx([float(index / RATE) for index in range(60)], abs=1e-3)


def test_an_avi_with_dropped_frames_keeps_its_times(tmp_path):
    with av.open(path := tmp_path / "gaps.avi", "w") as file:
        stream = file.add_stream("ffv1", 25, width=16, height=16)
        for tick in (0, 1, 5):
            frame = av.VideoFrame.from_image(Image.new("RGB", (16, 16)))
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            file.mux(stream.encode(frame))
    assert [frame.time for frame in VideoReader(path)] == pytest.approx([0, 0.04, 0.2])


def test_an_unknown_codec_is_named(tmp_path):
    path = film(tmp_path / "new.avi", codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"ZZZZ"))
    with pytest.raises(InputError, match="codec is unknown"):
        VideoReader(path)


def test_the_copy_says_how_its_colours_are_stored(tmp_path):
    with closing(VideoWriter(tmp_path / "copy.mp4", VideoReader(film(tmp_path / "a.mp4")))) as copy:
        copy.write(Image.new("RGB", (1280, 720), (0, 200, 0)), 0)
    with av.open(tmp_path / "copy.mp4") as file:
        frame = next(file.decode(video=0))
    assert frame.colorspace == 6
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.587 * 200 / 255, abs=1.5)


def test_a_copy_that_is_never_closed_plays(tmp_path):
    with closing(VideoWriter(tmp_path / "copy.mp4", VideoReader(film(tmp_path / "a.mp4")))) as copy:
        for index in range(300):
            copy.write(Image.new("RGB", (64, 64), index), index / 30)
        left_by_a_kill = io.BytesIO((tmp_path / "copy.mp4").read_bytes())
    with av.open(left_by_a_kill) as file:
        assert len(list(file.decode(video=0))) >= 180


def test_tags_that_are_not_utf_8(tmp_path):
    path = film(tmp_path / "old.avi")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe4avf"))
    assert len(frames_of(path, tmp_path / "out")) == 12


def test_odd_sides(tmp_path):
    frames = frames_of(film(tmp_path / "odd.mkv", 159, 95, "ffv1", "yuv444p"), tmp_path / "out")
    with av.open(tmp_path / "out" / "odd.mp4") as copy:
        assert copy.streams.video[0].frames == len(frames) == 12
