import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from PIL import Image

from helpers import PORTRAIT, assert_only_face_changed, mirage, scene, write_clip
from mirage_sdk import Protector, Stream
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


def entries(*arguments):
    status = mirage("protect", *arguments, "--report", "report.json")
    return status, json.loads(Path("report.json").read_text())["files"]


def test_a_resumed_run_reports_what_the_first_found(roll, capsys):
    write_clip(roll / "clip.mp4", [scene((256, 256)), PORTRAIT])
    first = entries(roll, "-o", "out", "--key", "hunter2")[1]
    Path("out").rename("moved")
    status, second = entries(roll, "-o", "moved")
    assert status == 0
    assert "3 done in an earlier run" in capsys.readouterr().out
    for old, new in zip(first, second, strict=True):
        assert new == old | {"status": "exists", "output": old["output"].replace("out", "moved")}
    records = "".join(path.read_text() for path in Path("moved").rglob("*.json"))
    assert records
    assert not any(secret in records for secret in ("hunter2", "roll", "a.jpg"))
    assert {each["status"] for each in entries("moved", "-o", "again")[1]} <= {"altered", "weak"}


@pytest.mark.parametrize("change", ["unprotected copy", "other input", "edited output", "record"])
def test_an_output_is_done_only_if_made_from_this_very_input(roll, change):
    assert mirage("protect", roll / "a.jpg", "-o", "out/") == 0
    if change == "unprotected copy":
        shutil.rmtree(Path("out", RECORDS))
    if change == "other input":
        cv2.imwrite("roll/a.jpg", PORTRAIT[:, ::-1])
    elif change == "record":
        next(Path("out", RECORDS).iterdir()).write_text("[")
    else:
        shutil.copy(roll / "a.jpg", "out")
    standing = Path("out/a.jpg").read_bytes()
    status, (entry,) = entries(roll / "a.jpg", "-o", "out/")
    assert (status, entry["status"], entry["output"]) == (1, "failed", None)
    assert "not known to be made from it" in entry["error"]
    assert Path("out/a.jpg").read_bytes() == standing


def test_overwrite_leaves_no_stale_result_when_no_face_is_found(roll, capsys):
    assert mirage("protect", roll / "a.jpg", "-o", "out/") == 0
    cv2.imwrite("roll/a.jpg", scene((200, 200)))
    assert mirage("protect", roll / "a.jpg", "-o", "out/", "--overwrite") == 1
    assert not any(path.is_file() for path in Path("out").rglob("*"))
    assert "out/a.jpg was removed" in capsys.readouterr().err


def test_a_write_that_is_cut_short_never_gets_its_name(tmp_path):
    (tmp_path / "in").mkdir()
    for suffix in ("jpg", "bmp", "png", "tif", "webp"):
        cv2.imwrite(str(tmp_path / f"in/a.{suffix}"), PORTRAIT)
    for suffix in ("mp4", "mkv", "ts"):
        write_clip(tmp_path / f"in/a.{suffix}", [PORTRAIT])
    # Past this limit a write stores what fits, as on a full disk.
    program = (
        "import resource, sys; from mirage_sdk.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); sys.exit(main())"
    )
    command = [
        sys.executable,
        "-B",
        "-c",
        program,
        "protect",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("File too large")) == (1, 8)
    assert list((tmp_path / "out").iterdir()) == []


def test_weak_faces_are_never_reported_as_plainly_altered(roll, monkeypatch, capsys):
    def judged(protect):
        def protect_picture(*arguments):
            faces = sorted(protect(*arguments), key=lambda face: face.centre)
            weak = [face.score == 0 or face.centre[0] > 300 for face in faces]
            return [
                replace(face, weak=each, cosine=(0.9 if face.score == 0 else 0.5) if each else 0.1)
                for face, each in zip(faces, weak, strict=True)
            ]

        return protect_picture

    for kind in (Protector, Stream):
        monkeypatch.setattr(kind, "protect_picture", judged(kind.protect_picture))
    one, two = scene((600, 300), (0, 0, 256)), cv2.imread("roll/trip/b.png")
    write_clip(roll / "clip.mp4", [one, two, one])  # in the last frame, the second is a guess
    status, (photo, clip, pair) = entries(roll, "-o", "out")
    assert status == 0
    assert (photo["status"], photo["weak_faces"], photo["cosines"]) == ("altered", 0, [0.1])
    assert (pair["status"], pair["faces"], pair["weak_faces"]) == ("weak", 2, 1)
    assert [box[0] > 300 for box in pair["boxes"]] == [each == 0.5 for each in pair["cosines"]]
    assert (clip["status"], clip["frames_with_weak_face"]) == ("weak", 1)
    assert clip["highest_cosine"] == 0.5
    assert clip["frames_with_lost_face"] >= 1
    assert files("out") == ["a.jpg", "clip.mp4", "trip/b.png"]
    summary, notes = capsys.readouterr()
    weak = clip["weak_faces"] + 1
    assert (
        summary == f"Altered 3 faces in 3 files; {weak} faces in 2 files only weakly protected.\n"
    )
    assert "too like the original in 1 of 3 frames" in notes


def test_files_get_thorough_effort_unless_told_otherwise(roll, protector):
    def result(folder, *options):
        assert mirage("protect", roll / "a.jpg", "-o", f"{folder}/", "--key", "test", *options) == 0
        return Path(folder, "a.jpg").read_bytes()

    for effort, chosen in (("thorough", {}), ("realtime", {"effort": "realtime"})):
        outcome = protect_file(protector, roll / "a.jpg", f"python_{effort}", **chosen)
        assert Path(outcome.output).read_bytes() == result(effort, "--effort", effort)
    assert result("usual") == Path("thorough/a.jpg").read_bytes()
