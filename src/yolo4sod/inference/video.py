"""Reads and writes video, one frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from yolo4sod.errors import InputError, MissingExtraError
from yolo4sod.files import naming

try:
    import av
except ModuleNotFoundError as error:
    raise MissingExtraError("Video", "video") from error

TIME_BASE = Fraction(1, 90_000)  # MPEG's clock, which holds all usual frame rates exactly
SHORTEST_FRAME = 1e-4  # seconds; a file cannot be written with times that stand still
MAX_JITTER = 0.5  # seconds
BT_601 = 6  # FFmpeg's number for the colours that it converts to; players would guess BT.709
ASSUMED_RATE = Fraction(25)


@dataclass(frozen=True)
class Frame:
    index: int  # from 0, counting skipped frames
    time: float  # seconds after the first frame
    pixels: np.ndarray  # upright, H x W x 3


class VideoReader:
    """Every `stride`-th frame of a file. `rate` and `length` are those of the frames it gives."""

    def __init__(self, path: Path, stride: int = 1) -> None:
        self.path, self.stride = path, stride
        with self._opened() as file:
            stream = file.streams.video[0]
            self.rate = (stream.average_rate or stream.guessed_rate or ASSUMED_RATE) / stride
            self.pixel_shape = stream.sample_aspect_ratio
            self.length = -(-stream.frames // stride) or None

    def __iter__(self) -> Iterator[Frame]:
        with self._opened() as file:
            # AVI's timestamps are in decoding order.
            reordered = (
                file.format.name == "avi" and file.streams.video[0].codec_context.has_b_frames
            )
            step = float(1 / self.rate)
            start, time = None, -step
            for index, frame in islice(enumerate(self._decode(file)), 0, None, self.stride):
                if reordered or frame.time is None:
                    time += step
                else:
                    # Time jumps back where clips were joined.
                    if start is None or frame.time - start < time - MAX_JITTER:
                        start = frame.time - (time + step)
                    time = max(frame.time - start, time + SHORTEST_FRAME)
                upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield Frame(index, time, upright)
            if time < 0:
                raise InputError(f"cannot read the video {self.path}: it has no frames")

    def _decode(self, file: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        """All frames that can be saved from a damaged file, and then an error."""
        stream, damaged, reached = file.streams.video[0], 0, 0.0
        for packet in file.demux():
            if packet.dts is not None and packet.time_base:
                reached = max(
                    reached, float((packet.dts + (packet.duration or 0)) * packet.time_base)
                )
            if packet.stream is stream:
                try:
                    for frame in stream.decode(packet):
                        damaged += frame.is_corrupt
                        yield frame
                except av.InvalidDataError:
                    damaged += 1
        promised = (file.duration or 0) / av.time_base
        if file.format.name == "avi":  # whose duration FFmpeg guesses from the size that is left
            promised = float(stream.frames * (stream.time_base or 0))
        if damaged:
            raise InputError(f"{self.path} is damaged: {damaged} of its frames are lost or spoilt")
        if reached < 0.95 * promised - 1:
            raise InputError(
                f"{self.path} is cut short: {reached:.1f} of {promised:.1f} s are there"
            )

    @contextmanager
    def _opened(self) -> Iterator[av.container.InputContainer]:
        try:
            # A file can be a playlist in disguise, which must not make FFmpeg go online.
            options = {"protocol_whitelist": "file"}
            name = str(self.path.absolute())
            with av.open(name, container_options=options) as file:
                if not file.streams.video:
                    raise InputError(f"cannot read the video {self.path}: it has no pictures")
                if file.streams.video[0].codec_context is None:
                    raise InputError(f"cannot read the video {self.path}: its codec is unknown")
                yield file
        except av.FFmpegError as error:
            raise InputError(f"cannot read the video {self.path}: {error.strerror}") from error


class VideoWriter:
    """An H.264 copy of `source` whose frames keep their times. Close it to finish the file."""

    def __init__(self, path: Path, source: VideoReader) -> None:
        # Written in fragments and joined on closing, so that a killed run leaves a file that plays.
        muxing = {"movflags": "hybrid_fragmented+frag_keyframe", "flush_packets": "1"}
        self.file = av.open(str(path.absolute()), "w", container_options=muxing)
        coding = {"preset": "veryfast", "crf": "20", "g": "60", "bf": "0"}
        self.stream = self.file.add_stream("libx264", source.rate, coding)
        self.stream.codec_context.time_base = TIME_BASE
        self.stream.codec_context.colorspace = BT_601
        if source.pixel_shape:
            self.stream.codec_context.sample_aspect_ratio = source.pixel_shape
        self.path, self.started = path, False

    def write(self, picture: Image.Image, time: float) -> None:
        # H.264 stores colour at half the size, so both sides must be even.
        even = picture.crop((0, 0, (picture.width + 1) // 2 * 2, (picture.height + 1) // 2 * 2))
        if not self.started:
            self.stream.codec_context.width, self.stream.codec_context.height = even.size
            self.started = True
        frame = av.VideoFrame.from_image(even)
        frame.colorspace = BT_601
        frame.pts, frame.time_base = round(time / TIME_BASE), TIME_BASE
        with naming(self.path):
            self.file.mux(self.stream.encode(frame))

    def close(self) -> None:
        with naming(self.path), self.file:
            if self.started:
                self.file.mux(self.stream.encode())
