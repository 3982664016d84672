"""Exposed frames, flicker and recognition in clips, as they are and with a bar sweeping the face.

python benchmarks/video_protection.py YUNET.onnx JUDGE.onnx CLIP...
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from mirage_sdk import Face, Protector, Stream, YuNetDetector
from mirage_sdk.arrays import Array
from mirage_sdk.cli.common import print_table
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.imaging.geometry import align, cut

MIN_FACE = 32
EXPOSED_RMS = 1  # grey levels of change on the aligned face; a protected one has about 5
SWEEP_FRAMES = 24


def labelled_frames(
    path: Path, yunet: YuNetDetector, bar: bool
) -> Iterator[tuple[Array, list[Face]]]:
    """Each frame, with the faces that YuNet sees in it before the bar is drawn."""
    with av.open(str(path)) as container:
        for index, decoded in enumerate(container.decode(video=0)):
            frame = decoded.to_ndarray(format="bgr24").copy()
            faces = [face for face in yunet.detect(frame) if face.size >= MIN_FACE]
            for left, _, right, _ in (
                [max(faces, key=lambda f: f.size).box] if bar and faces else []
            ):
                width = right - left
                start = left + (index % SWEEP_FRAMES / SWEEP_FRAMES * 2.5 - 1) * width
                frame[:, max(round(start), 0) : max(round(start + width / 2), 0)] = 70
            yield frame, faces


def after_h264(frames: list[Array]) -> list[Array]:
    """The frames after a trip through x264 at its default quality."""
    height, width = (side // 2 * 2 for side in frames[0].shape[:2])
    with av.open(file := io.BytesIO(), "w", "h264") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = height, width
        for frame in frames:
            even = np.ascontiguousarray(frame[:height, :width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "bgr24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r", "h264") as container:
        return [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]


def measure(frames: list[tuple[Array, list[Face]]], stream: Stream, judge: Recognizer) -> list[str]:
    """Frames with an exposed face; then flicker and cosines for each frame's largest face."""
    exposed, changes, embeddings = 0, [], []
    results = [stream.protect(frame) for frame, _ in frames]
    for (frame, faces), result, encoded in zip(frames, results, after_h264(results), strict=True):
        if not faces:
            continue
        faces = sorted(faces, key=lambda face: -face.size)
        difference = result.astype(np.float32) - frame
        crops = [cut(difference, align(face.landmarks)) for face in faces]
        exposed += any(np.sqrt(np.mean(crop**2)) < EXPOSED_RMS for crop in crops)
        changes.append(crops[0])
        embeddings.append(
            judge.embed([judge.crop(f, faces[0].landmarks) for f in (frame, encoded)])
        )
    if len(changes) < 2:
        return ["-"] * 4
    clean, protected = np.stack(embeddings, axis=1)
    flicker = np.sqrt(np.mean(np.diff(changes, axis=0) ** 2) / np.mean(np.square(changes)))
    gallery = clean.mean(axis=0, keepdims=True)
    each, averaged = (similarities(e, gallery).mean() for e in (protected, protected.mean(0)[None]))
    return [f"{exposed}/{len(changes)}", f"{flicker:.2f}", f"{each:.2f}", f"{averaged:.2f}"]


def main(yunet_path: Path, judge_path: Path, *clips: Path) -> None:
    yunet, judge = YuNetDetector(yunet_path), Recognizer(judge_path, threads=1)
    protector, rows = Protector(key="benchmark", threads=1), []
    for clip in clips:
        plain, barred = (list(labelled_frames(clip, yunet, bar)) for bar in (False, True))
        thorough = protector.with_effort("thorough")
        rows.append([clip.name, "realtime", *measure(plain, protector.stream(), judge)])
        rows.append([clip.name, "realtime, bar", *measure(barred, protector.stream(), judge)])
        rows.append([clip.name, "thorough", *measure(plain, thorough.stream(), judge)])
    print_table(["clip", "how", "exposed", "flicker", "cosine, frame", "cosine, clip mean"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
