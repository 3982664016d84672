import hashlib
import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import FACE, FACE_AREA, PORTRAIT, assert_only_face_changed, moved, rms, scene
from mirage_sdk import BackendError, Face, InputError, ModelError, Protector, YuNetDetector
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.imaging.geometry import align, cut
from mirage_sdk.keys import pseudo_identity


def test_changes_the_face_and_nothing_else(protector):
    frame, faces = protector.process(PORTRAIT)
    assert_only_face_changed(PORTRAIT, frame, noise=0)
    assert len(faces) == 1
    assert np.abs(faces[0].landmarks - FACE.landmarks).max() < 6


def test_a_frame_without_faces_comes_back_as_a_copy(protector):
    empty = scene((320, 200))
    frame, faces = protector.process(empty)
    assert faces == []
    assert frame is not empty
    assert (frame == empty).all()


def test_in_place_matches_a_copy(protector):
    frame = PORTRAIT.copy()
    assert protector.protect(frame, in_place=True) is frame
    assert (frame == protector.protect(PORTRAIT)).all()


def test_strength_scales_the_change():
    weak, strong = (Protector(key="k", strength=s).protect(PORTRAIT) for s in (0.5, 1))
    assert rms(strong, PORTRAIT) / rms(weak, PORTRAIT) == pytest.approx(2, rel=0.1)


def test_two_keys_give_different_changes(protector):
    changes = [
        protector.with_key(f"key {i}").protect(PORTRAIT).ravel() - 1.0 * PORTRAIT.ravel()
        for i in range(12)
    ]
    assert np.corrcoef(changes)[np.triu_indices(12, 1)].mean() <= 0.9


def test_the_default_key_is_random_but_steady():
    first, second = Protector(), Protector()
    assert (first.protect(PORTRAIT) == first.protect(PORTRAIT)).all()
    assert (first.protect(PORTRAIT) != second.protect(PORTRAIT)).any()


def test_the_key_hash_is_fixed():
    digest = hashlib.sha256("mirage-sdk key 1\0clé".encode()).hexdigest()
    bits = [2 * int(bit) - 1 for bit in f"{int(digest, 16):0256b}"[:128]]
    assert pseudo_identity("clé").tolist() == bits


def test_pickling_keeps_the_result_and_not_the_key():
    protector = Protector(key="a secret phrase", strength=0.8)
    stored = pickle.dumps(protector)
    assert b"secret" not in stored
    assert (pickle.loads(stored).protect(PORTRAIT) == protector.protect(PORTRAIT)).all()


def test_threads_get_the_results_of_single_calls(protector):
    frames = [scene((400, 300), (10 * index, 20, 256)) for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(protector.protect, frames))
    assert all((a == protector.protect(b)).all() for a, b in zip(results, frames, strict=True))


def test_a_large_photo_keeps_its_detail(protector):
    large = cv2.resize(PORTRAIT, None, fx=8, fy=8) // 2 + 60
    pores = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 12, large.shape[:2]), (0, 0), 0.8)
    large = (large + pores[..., None]).astype(np.uint8)
    changed = protector.protect(large, faces=[moved(FACE, scale=8)])
    before, after = (each[700:1250, 780:1300] for each in (large, changed))
    assert rms(before, after) > 3
    assert rms(after, cv2.blur(after, (3, 3))) == pytest.approx(
        rms(before, cv2.blur(before, (3, 3))), rel=0.05
    )


def test_overlapping_faces_are_both_changed(protector):
    pair = [FACE, moved(FACE, right=40)]
    first, second, both = (
        protector.protect(PORTRAIT, faces=f) * 1.0 for f in (pair[:1], pair[1:], pair)
    )
    assert rms(both, first + second - PORTRAIT) < 0.5 * min(rms(both, first), rms(both, second))


def test_a_detector_of_ones_own_sees_bgr_and_decides():
    class Fixed:
        def detect(self, frame, min_face):
            assert (frame == PORTRAIT).all()
            assert min_face == 40
            return [FACE]

    rgb = Protector(key="k", detector=Fixed(), min_face=40, pixel_format="rgb").protect(
        PORTRAIT[..., ::-1]
    )
    assert (rgb[..., ::-1] == Protector(key="k").protect(PORTRAIT, faces=[FACE])).all()


def test_aligned_crops_match_whole_frames(protector):
    placement = align(FACE.landmarks)
    crop = cut(PORTRAIT, placement)
    protected = protector.protect_crops(np.stack([crop, crop[:, ::-1], crop]))
    assert (protected[0] == protected[2]).all()
    assert 6 < rms(protected[0], crop) < 9
    assert rms(protected[0], cut(protector.protect(PORTRAIT, faces=[FACE]), placement)) < 2.5
    assert protector.protect_crops(protected[:0]).shape == (0, 112, 112, 3)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 400), st.integers(1, 400), st.floats(0, 1), st.floats(0, 1), st.floats(0.1, 5)
)
def test_any_face_position_in_any_frame(protector, width, height, x, y, scale):
    frame = np.random.default_rng(0).integers(60, 200, (height, width, 3), np.uint8)
    centre = np.array([x * (width - 1), y * (height - 1)])
    face = moved(FACE, *(centre - FACE.landmarks.mean(axis=0) * scale), scale)
    changed = np.argwhere((protector.protect(frame, faces=[face]) != frame).any(axis=2))
    assert len(changed) or min(width, height) < 3
    assert (np.abs(changed[:, ::-1] - centre) < 100 * scale + 2).all()
    assert protector.protect(frame).shape == frame.shape


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (None, "imread"),
        ([[1]], "asarray"),
        (PORTRAIT / 255, "float64"),
        (PORTRAIT[..., 0], r"\(H, W, 3\)"),
        (PORTRAIT.transpose(2, 0, 1), r"\(H, W, 3\)"),
        (PORTRAIT[:0], r"\(0, 256, 3\)"),
    ],
)
def test_a_wrong_frame_names_the_cause(protector, frame, cause):
    with pytest.raises(InputError, match=cause):
        protector.protect(frame)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("strength", value) for value in (0, -1, float("nan"), float("inf"), "1")),
        *(("key", value) for value in ("", b"secret", np.ones(128))),
        ("min_face", 0),
        ("effort", "high"),
        ("pixel_format", "yuv"),
        ("detector", "yunet"),
    ],
)
def test_a_wrong_option_is_named(name, value):
    with pytest.raises(InputError, match=name):
        Protector(**{name: value})


@pytest.mark.parametrize(
    "faces",
    [
        [moved(FACE, right=5000)],
        [moved(FACE, scale=1 / 256)],
        [Face(FACE.box, np.ones((5, 2)))],
        FACE,
        [FACE.box],
    ],
)
def test_faces_that_cannot_be_protected_are_refused(protector, faces):
    with pytest.raises(InputError):
        protector.protect(PORTRAIT, faces=faces)


def test_read_only_frames_cannot_be_changed_in_place(protector):
    with pytest.raises(InputError, match="read-only"):
        protector.protect(PORTRAIT, in_place=True)


def test_a_change_that_would_round_away_is_an_error():
    with pytest.raises(ModelError, match="strength"):
        Protector(strength=1e-4).protect(PORTRAIT)


@pytest.mark.parametrize("broken", ModelFolder(SHIPPED).networks)
def test_nan_from_any_network_raises_and_leaves_the_frame(monkeypatch, broken):
    protector, frame = Protector("cpu"), PORTRAIT.copy()
    run = protector._backend._run
    monkeypatch.setattr(
        protector._backend, "_run", lambda n, x: run(n, x) * (np.nan if n == broken else 1)
    )
    with pytest.raises(ModelError, match=f"{broken} gave NaN"):
        protector.protect(frame, in_place=True)
    assert (frame == PORTRAIT).all()


def test_a_wrong_model_names_the_cause(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    assert rms(Protector(folder).protect(PORTRAIT)[FACE_AREA], PORTRAIT[FACE_AREA]) > 4
    graph = folder / "step.fp32.onnx"
    graph.write_bytes(graph.read_bytes()[:-1] + b"!")
    for engine, cause in (
        (folder, "damaged"),
        (graph, "whole folder"),
        (tmp_path, "manifest"),
        ("gpu", "cpu, cuda"),
    ):
        with pytest.raises(ModelError, match=cause):
            Protector(engine)
    (folder / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match="Upgrade"):
        Protector(folder)


def test_a_closed_protector_raises():
    with Protector() as protector:
        pass
    with pytest.raises(BackendError, match="closed"):
        protector.protect(PORTRAIT)


def test_detect_checks_min_face(protector):
    for wrong in (-1, 0, 2.5):
        with pytest.raises(InputError, match="min_face"):
            protector.detect(PORTRAIT, wrong)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_protect_and_close():
    protector = Protector("cpu", threads=2)
    protector.protect(PORTRAIT)

    def use():
        with protector:
            assert protector.process(PORTRAIT).faces

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_download_that_is_not_the_pinned_file_is_refused(monkeypatch):
    library = SimpleNamespace(hf_hub_download=lambda *_: SHIPPED / "manifest.json")
    monkeypatch.setitem(sys.modules, "huggingface_hub", library)
    with pytest.raises(ModelError, match="not the file"):
        YuNetDetector()


def test_no_module_of_the_runtime_needs_a_training_library():
    code = (
        "import importlib, importlib.util, pkgutil, sys, mirage_sdk\n"
        "sys.modules.update(dict.fromkeys(['torch', 'onnx', 'mirage_train']))\n"
        "names = [x.name for x in pkgutil.walk_packages(mirage_sdk.__path__, 'mirage_sdk.')]\n"
        "extras = () if importlib.util.find_spec('matplotlib') else ('plots',)\n"
        "names = [x for x in names if not x.endswith(('__main__', *extras))]\n"
        "print(*map(importlib.import_module, names))"
    )
    assert "evaluation.protocol" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_the_array_interface_loads_no_codec():
    code = (
        "import sys, numpy, mirage_sdk.cli, mirage_export;"
        "mirage_sdk.Protector().protect(numpy.zeros((9, 9, 3), 'u1'));"
        "print({'torch', 'onnx', 'av', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) <= 25e6
