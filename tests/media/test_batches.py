import errno
import json
import os
from pathlib import Path

import cv2
import pytest
from PIL import Image

from helpers import PORTRAIT, assert_only_face_changed, mirage, scene, write_clip
from mirage_sdk.media.batch import protect_file
from mirage_sdk.media.results import RECORDS


@pytest.fixture
def roll(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("roll/trip").mkdir(parents=True)
    cv2.imwrite("roll/a.jpg", PORTRAIT)
    cv2.imwrite("roll/trip/b.png", scene((600, 300), (0, 0, 256), (300, 0, 256)))
    return Path("roll")


def files(folder):
    return sorted(
        str(path.relative_to(folder))
        for path in Path(folder).rglob("*")
        if path.is_file() and path.parent.name != RECORDS
    )


def test_folders_are_mirrored_reported_and_resumed(roll, capsys):
    (roll / "notes.txt").write_text("not media")
    assert mirage("protect", roll, "-o", "out", "--report", "report.json") == 0
    assert files("out") == ["a.jpg", "trip/b.png"]
    assert capsys.readouterr().out == "Altered 3 faces in 2 files; 1 skipped.\n"
    report = json.loads(Path("report.json").read_text())["files"]
    assert [(f["status"], len(f["boxes"])) for f in report] == [
        ("altered", 1),
        ("skipped", 0),
        ("altered", 2),
    ]

    kept = Path("out/a.jpg").read_bytes()
    Path("out/trip/b.png").unlink()
    assert mirage("protect", roll, "-o", "out") == 0
    assert files("out") == ["a.jpg", "trip/b.png"]
    assert Path("out/a.jpg").read_bytes() == kept
    assert mirage("protect", roll / "a.jpg", "-o", "out/a.jpg") == 1
    assert mirage("protect", roll, "-o", "out", "--overwrite") == 0
    assert Path("out/a.jpg").read_bytes() != kept


def test_a_file_without_a_face_is_not_written_unless_asked(roll, capsys):
    cv2.imwrite("roll/wall.png", scene((200, 200)))
    write_clip(roll / "wall.mp4", [scene((200, 200))] * 3)
    assert mirage("protect", roll, "-o", "out") == 1
    assert files("out") == ["a.jpg", "trip/b.png"]
    assert "wall.png: no face found" in capsys.readouterr().err
    assert mirage("protect", roll, "-o", "out", "--keep-faceless") == 0
    assert len(files("out")) == 4


def test_each_bad_file_gets_one_line_and_the_rest_go_on(roll, capfd):
    (roll / "empty.jpg").touch()
    (roll / "text\x1b[2J\n.mp4").write_text("not a video")
    (roll / "half.jpg").write_bytes((roll / "a.jpg").read_bytes()[:9000])
    (roll / "list.mkv").write_text("ffconcat version 1.0\nfile a.jpg\n")
    Image.new("1", (20_000, 20_000)).save(roll / "huge.png")
    assert mirage("protect", roll, "missing.jpg", "-o", "out") == 1
    assert files("out") == ["roll/a.jpg", "roll/trip/b.png"]
    errors = capfd.readouterr().err
    assert len(errors.splitlines()) == 6
    assert "\x1b" not in errors
    for cause in (
        "is empty",
        "not a photo or video",
        "truncated",
        "400 megapixels",
        "no such file",
    ):
        assert cause in errors


@pytest.mark.parametrize("output", ["roll/a.jpg", "roll", "link", "hard.jpg"])
def test_an_input_is_never_overwritten(roll, output):
    Path("link").symlink_to("roll")
    os.link("roll/a.jpg", "hard.jpg")
    original = (roll / "a.jpg").read_bytes()
    assert mirage("protect", roll / "a.jpg", "-o", output, "--overwrite") == 1
    assert (roll / "a.jpg").read_bytes() == original


def test_two_inputs_never_share_an_output(roll, capsys):
    cv2.imwrite("roll/trip/A.JPG", PORTRAIT)
    assert mirage("protect", roll / "a.jpg", roll / "trip/A.JPG", "-o", "out", "--overwrite") == 1
    assert "is taken by roll/a.jpg" in capsys.readouterr().err


def test_an_output_folder_inside_the_input_is_not_read_again(roll):
    for _ in range(2):
        assert mirage("protect", roll, "-o", roll / "out") == 0
    assert files(roll / "out") == [".mirage-output", "a.jpg", "trip/b.png"]


def test_a_folder_of_originals_is_no_output(roll):
    cv2.imwrite("roll/b.png", PORTRAIT)
    original = (roll / "trip/b.png").read_bytes()
    assert mirage("protect", roll, "-o", roll / "trip", "--overwrite") == 1
    assert (roll / "trip/b.png").read_bytes() == original


def test_file_urls_do_not_get_past_the_guards(roll):
    clip = write_clip(roll / "clip.mkv", [PORTRAIT] * 2).absolute()
    original = clip.read_bytes()
    assert mirage("protect", clip.as_uri(), "-o", clip, "--overwrite") == 1
    assert mirage("protect", "camera:0", "-o", clip.as_uri()) == 1
    assert clip.read_bytes() == original


def test_a_full_disk_leaves_nothing_behind(roll, monkeypatch, capsys):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_clip(roll / "clip.mp4", [PORTRAIT] * 3)
    monkeypatch.setattr(os, "fsync", fail)
    assert mirage("protect", roll, "-o", "out") == 1
    assert files("out") == []
    assert capsys.readouterr().err.count("No space left") == 3


def test_the_key_is_never_shown(roll, capsys):
    mirage("protect", roll, "-o", "out", "--key", "hunter2", "--report", "report.json")
    assert "hunter2" not in "".join(capsys.readouterr()) + Path("report.json").read_text()


def test_protect_file_writes_once_and_spares_its_input(protector, tmp_path):
    cv2.imwrite(str(source := tmp_path / "a.png"), PORTRAIT)
    statuses = [protect_file(protector, source, tmp_path / to).status for to in ("b", "b", ".")]
    assert statuses == ["altered", "exists", "failed"]
    assert (cv2.imread(str(source)) == PORTRAIT).all()
    assert_only_face_changed(PORTRAIT, cv2.imread(str(tmp_path / "b/a.png")))
