"""Live input, from servers that these tests start on loopback."""

import functools
import http.server
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import pytest
from clips import numbered, record, tones_of

from helpers import PORTRAIT, assert_only_face_changed, mirage, read_clip
from mirage_sdk import Stream

JPEG = cv2.imencode(".jpg", PORTRAIT, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


class Camera(http.server.BaseHTTPRequestHandler):
    """`/N` sends N frames of motion JPEG, 20 a second."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(JPEG)}\r\n\r\n"
        try:
            for _ in range(int(self.path[1:].partition("?")[0])):
                part = head.encode() + JPEG + b"\r\n"
                self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
                time.sleep(0.05)
            self.wfile.write(b"0\r\n\r\n")
        except ConnectionError:
            pass

    def log_message(self, *_):
        pass


@pytest.fixture
def camera():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_protected(frames):
    assert frames
    for frame in frames:
        assert_only_face_changed(PORTRAIT, frame, noise=6)


def test_overload_drops_frames_and_keeps_real_time(camera, tmp_path, monkeypatch, capsys):
    protect = Stream.protect_picture
    monkeypatch.setattr(Stream, "protect_picture", lambda *a: (time.sleep(0.2), protect(*a))[1])
    url, report = f"http://user:secret@{camera}/60?token=secret", tmp_path / "report.json"
    assert mirage("protect", url, "-o", tmp_path / "out.mp4", "--report", report) == 0
    frames, times = read_clip(tmp_path / "out.mp4")
    assert_protected(frames)
    (entry,) = json.loads(report.read_text())["files"]
    assert entry["dropped_frames"] > 0
    assert entry["dropped_frames"] + len(frames) == 60
    assert times[-1] - times[0] > 60 * len(frames)
    assert "secret" not in "".join(capsys.readouterr()) + report.read_text()


def test_ctrl_c_leaves_a_playable_file(camera, tmp_path):
    command = [
        sys.executable,
        "-m",
        "mirage_sdk",
        "protect",
        f"http://{camera}/1200",
        "-o",
        tmp_path / "out.mp4",
    ]
    with subprocess.Popen(command) as process:
        while not any(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert_protected(read_clip(tmp_path / "out.mp4")[0])
    assert [path.name for path in tmp_path.iterdir()] == ["out.mp4"]


def test_writing_to_a_stream(camera, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(60)

        def receive():
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                (tmp_path / "got.ts").write_bytes(stream.read())

        received = pool.submit(receive)
        assert (
            mirage(
                "protect", f"http://{camera}/10", "-o", f"tcp://127.0.0.1:{server.getsockname()[1]}"
            )
            == 0
        )
        received.result()
    assert_protected(read_clip(tmp_path / "got.ts")[0])


def test_a_camera_that_is_unplugged_keeps_its_recording(tmp_path, monkeypatch, capsys):
    readings = iter([(True, PORTRAIT)] * 4 + [(False, None)])
    device = SimpleNamespace(
        isOpened=lambda: True, get=lambda _: 30, read=lambda: next(readings), release=lambda: None
    )
    monkeypatch.setattr(cv2, "VideoCapture", {2: device}.get)
    assert mirage("protect", "camera:2", "-o", tmp_path / "out.mkv") == 1
    assert "camera stopped" in capsys.readouterr().err
    assert_protected(read_clip(tmp_path / "out.mkv")[0])


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_preview_window(camera):
    pytest.importorskip("tkinter")
    command = [
        "xvfb-run",
        "-a",
        sys.executable,
        "-m",
        "mirage_sdk",
        "protect",
        f"http://{camera}/5",
        "--preview",
    ]
    assert "Altered 1 face" in subprocess.check_output(command, text=True)


def test_a_file_on_a_server_loses_no_frame_and_keeps_what_its_edit_hides_hidden(tmp_path):
    muxer = {"movflags": "faststart"}
    record(tmp_path / "in.mov", numbered(25), sound=("aac", 48000), start=-0.4, muxer=muxer)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/in.mov"
        status = mirage("protect", url, "-o", tmp_path / "out.mov", "--keep-faceless")
        server.shutdown()
    assert status == 0
    assert len(read_clip(tmp_path / "out.mov")[0]) == 15
    assert tones_of(tmp_path / "out.mov", ignore_editlist="1") == []
