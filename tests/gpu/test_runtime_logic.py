"""The TensorRT backend's buffers, shapes and lifetimes, against the doubles in fake_gpu.py."""

import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from helpers import PORTRAIT, assert_protected_alike, mirage, rms, scene
from mirage_sdk import BackendError, ModelError, Protector, build_engine
from mirage_sdk.backends.tensorrt.engines import cache_root


def test_results_match_the_cpu_from_any_thread(fake, protector):
    frames = [scene((300 + 48 * (index % 3), 280), (index, 0, 256)) for index in range(9)]
    with Protector("tensorrt", key="test") as engine, ThreadPoolExecutor(3) as pool:
        for frame, result in zip(frames, pool.map(engine.process, frames), strict=True):
            assert_protected_alike(result, frame, protector)
    assert fake.driver.launches > 0
    assert fake.driver.holds_nothing()


def test_steady_frames_allocate_nothing_and_send_little(fake):
    frame, driver = scene((1920, 1080), (0, 0, 500)), fake.driver
    with Protector("tensorrt") as engine:
        allocations, first = driver.allocations, engine.protect(frame)
        driver.uploaded = 0
        assert (engine.protect(frame) == first).all()
    assert driver.allocations == allocations
    assert 0 < driver.uploaded < frame.nbytes / 2


def test_more_faces_than_the_profile_holds_are_split(fake, protector):
    crops = np.stack([PORTRAIT[60 + shift :, 70:][:112, :112] for shift in range(19)])
    with Protector("tensorrt", key="test") as engine:
        assert rms(engine.protect_crops(crops), protector.protect_crops(crops)) < 0.5


def test_many_frame_sizes_keep_few_graphs(fake):
    with Protector("tensorrt") as engine:
        for width in [*range(50, 1500, 20)]:
            for _ in range(2):
                engine.protect(scene((width, 40)))
        assert 10 < len(fake.driver.graphs) <= 48 + 12  # the scanner's, and a few others


def test_it_runs_where_capture_fails(fake):
    fake.can_capture = False
    with Protector("tensorrt") as engine:
        assert (engine.protect(PORTRAIT) == engine.protect(PORTRAIT)).all()
    assert fake.driver.launches == 0
    assert fake.driver.holds_nothing()


def test_the_callers_context_stays_and_collection_frees_everything(fake):
    fake.driver.contexts().append("the application's")
    engine = pickle.loads(pickle.dumps(Protector("tensorrt")))
    assert len(engine.process(PORTRAIT).faces) == 1
    del engine
    gc.collect()
    assert fake.driver.contexts() == ["the application's"]
    assert fake.driver.holds_nothing()


def test_use_after_close_raises(fake):
    with Protector("tensorrt") as engine:
        engine.close()
    with pytest.raises(BackendError, match="closed"):
        engine.protect(PORTRAIT)


def test_only_a_named_backend_builds_and_it_builds_once(fake):
    assert Protector().backend != "tensorrt"
    assert fake.timings_given == []
    assert [Protector(engine).backend for engine in ("tensorrt", "tensorrt", None)] == [
        "tensorrt"
    ] * 3
    assert fake.timings_given == [b"", *[b"timings"] * 4]
    fake.__version__ = "11.0.0"
    assert Protector().backend != "tensorrt"
    assert Protector("tensorrt").backend == "tensorrt"
    assert len(fake.timings_given) == 10


def test_a_damaged_cache_is_rebuilt(fake):
    (build_engine() / "scanner.engine").write_text("damaged")
    assert Protector().backend != "tensorrt"
    assert Protector("tensorrt").backend == Protector().backend == "tensorrt"


def test_a_build_that_loses_a_race_uses_the_winners(fake, monkeypatch):
    build = fake.build_plan

    def let_a_rival_finish(*arguments):
        monkeypatch.setattr(fake, "build_plan", build)
        build_engine()
        return build(*arguments)

    monkeypatch.setattr(fake, "build_plan", let_a_rival_finish)
    path = build_engine()
    assert len(fake.timings_given) == 10
    assert list(path.parent.iterdir()) == [path]
    assert Protector(path).backend == "tensorrt"


def test_an_engine_from_another_gpu_says_how_to_rebuild(fake, tmp_path):
    assert mirage("build-engine", "-o", tmp_path / "old") == 0
    fake.driver.name = "Other GPU"
    with pytest.raises(BackendError, match=r"Fake GPU.*Other GPU.*mirage build-engine"):
        Protector(tmp_path / "old")
    assert fake.driver.holds_nothing()
    assert Protector(build_engine(tmp_path / "old", tmp_path / "new")).backend == "tensorrt"


def test_an_engine_that_finds_no_faces_is_neither_saved_nor_used(fake, tmp_path):
    good = build_engine(output=tmp_path / "good")
    fake.distort = lambda output: np.minimum(output, -3) if output.shape[1] == 5 else output
    for attempt in (build_engine, lambda: Protector(good)):
        with pytest.raises(ModelError, match="scanner"):
            attempt()
    assert not list(cache_root().rglob("*.engine"))
    assert fake.driver.holds_nothing()


def test_a_missing_backend_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    for name, remedy in (("tensorrt", "extra"), ("cuda", "onnxruntime-gpu")):
        with pytest.raises(BackendError, match=remedy):
            Protector(name)


def test_cuda_that_falls_back_to_the_cpu_is_caught(monkeypatch):
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda graph, *_, **__: session(graph, providers=["CPUExecutionProvider"]),
    )
    with pytest.raises(BackendError, match="could not start CUDA"):
        Protector("cuda")
    assert Protector().backend == "cpu"
