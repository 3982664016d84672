import pytest

from mirage_sdk import Protector

pytest.register_assert_rewrite("helpers")


@pytest.fixture(scope="session")
def protector():
    return Protector("cpu", key="test")


@pytest.fixture(autouse=True)
def private_engine_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MIRAGE_CACHE", str(tmp_path_factory.mktemp("cache")))
