"""`mirage protect` on a 1080p clip beside deface and a plain transcode, and on photos.

python benchmarks/file_speed.py CLIP PHOTOS LARGE_PHOTO      (needs: pip install deface)
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from imageio_ffmpeg import get_ffmpeg_exe

from mirage_sdk.cli.common import print_table

ENCODER = ["-c:v", "libx264", "-crf", "18", "-preset", "veryfast"]
FIRST_FRAME = (
    "from mirage_sdk import Protector; from mirage_sdk.backends.self_check import read_portrait;"
    "Protector().protect(read_portrait())"
)


def timed(*command: object) -> tuple[str, str]:
    """Seconds, and the cores that were busy on average."""
    used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if result.returncode:
        raise SystemExit(result.stdout + result.stderr)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return f"{seconds:.2f}", f"{used / seconds:.1f}"


def main(source: Path, photos: Path, large: Path, work: Path) -> None:
    clip, ffmpeg = work / "clip.mp4", [get_ffmpeg_exe(), "-i"]
    timed(*ffmpeg, source, "-an", "-s", "1920x1080", *ENCODER, clip)
    cv2.imwrite(str(work / "12mp.jpg"), cv2.resize(cv2.imread(str(large)), (4000, 3000)))
    protect = ["mirage", "protect", "--keep-faceless"]
    same_encoder = json.dumps({"codec": "libx264", "quality": None, "output_params": ENCODER[2:]})
    deface = [
        "deface",
        "--scale",
        "640x360",
        "--backend",
        "onnxrt",
        "--ffmpeg-config",
        same_encoder,
    ]
    commands = {
        "clip: mirage protect": [*protect, clip, "-o", work / "a.mp4"],
        "clip: the same, realtime": [*protect, clip, "-o", work / "e.mp4", "--effort", "realtime"],
        "clip: deface": [*deface, clip, "-o", work / "b.mp4"],
        "clip: plain transcode": [*ffmpeg, clip, *ENCODER, work / "c.mp4"],
        "folder of photos": [*protect, photos, "-o", work / "photos"],
        "one 12 MP photo, with start-up": [*protect, work / "12mp.jpg", "-o", work / "d.jpg"],
        "import and first frame": [sys.executable, "-c", FIRST_FRAME],
    }
    print_table(["", "seconds", "cores"], [(name, *timed(*c)) for name, c in commands.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*map(Path, sys.argv[1:]), Path(folder))
