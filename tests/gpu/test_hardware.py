"""`pytest -m gpu`: the real thing. Each test skips, with a reason, where it cannot run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from helpers import ROOT, assert_protected_alike, scene
from mirage_sdk import BackendError, Protector
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.backends.onnx_runtime import offers_cuda
from mirage_sdk.backends.self_check import TOLERANCES, difference, probe_inputs
from mirage_sdk.backends.tensorrt.cuda import Buffer, Gpu

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpu():
    try:
        device = Gpu()
    except BackendError as error:
        pytest.skip(f"needs a GPU: {error}")
    with closing(device):
        yield device


def test_memory_stream_and_graph_on_another_thread(gpu):
    from cuda.bindings import driver

    def round_trips():
        with gpu.current():
            sent = gpu.buffer(4096)
            received = Buffer(gpu.buffer(4096).host, sent.address)
            graph = gpu.capture(lambda: (gpu.upload(sent, 4096), gpu.download(received, 4096)))
            for value in (1, 2):
                sent.host[:] = value
                gpu.replay(graph)
                gpu.wait()
                assert (received.host == value).all()
            gpu.discard(graph)
        assert int(driver.cuCtxGetCurrent()[1]) == 0

    with ThreadPoolExecutor(1) as pool:
        pool.submit(round_trips).result()


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_gpu_backend_matches_the_cpu(gpu, protector, backend):
    if backend == "cuda" and not offers_cuda():
        pytest.skip("needs onnxruntime-gpu")
    if backend == "tensorrt":
        pytest.importorskip("tensorrt")
    frames = [
        scene((1920, 1080), *((i * 90, 0, 90 + i * 20) for i in range(n))) for n in (0, 1, 3)
    ] * 3
    frames.append(
        scene((3840, 2160), *((x * 256, y * 256, 256) for x in range(6) for y in range(4)))
    )
    with Protector(backend, key="test") as engine, ThreadPoolExecutor(3) as pool:
        for frame, result in zip(frames, pool.map(engine.process, frames), strict=True):
            assert_protected_alike(result, frame, protector)


@pytest.mark.parametrize("name", ModelFolder(SHIPPED).networks)
def test_fp16_parity_in_pytorch(name):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU and a CUDA build of PyTorch")
    from mirage_export.graphs import Deployed
    from mirage_export.onnx_folder import load_networks

    network = load_networks(SHIPPED, SHIPPED, [ROOT / "checkpoints/guide.pt"])[0][name]
    inputs = [torch.from_numpy(each) for each in probe_inputs(name)]
    half = Deployed(network, "fp16").cuda()(*(each.cuda() for each in inputs)).cpu()
    assert (
        difference(name, half.numpy(), Deployed(network)(*inputs).numpy())
        < TOLERANCES["fp16"][name]
    )
