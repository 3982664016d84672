"""A model folder: ONNX graphs, perhaps engines built from them, and a manifest."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from mirage_sdk.backends.contract import Network
from mirage_sdk.errors import ModelError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parent.parent / "weights"
Precision = Literal["fp32", "fp16", "int8"]


class ModelFolder:
    """Reads a folder, and checks each file against the manifest: damaged weights still run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.manifest: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
            if (version := self.manifest["format_version"]) not in (1, FORMAT_VERSION):
                raise ModelError(
                    f"{path} has model format {version}. Upgrade mirage-sdk to use it."
                )
            self.hashes: dict[str, str] = dict(self.manifest["sha256"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"{path} has no readable {MANIFEST} ({error!r}). "
                "Pass a folder that `mirage export` wrote."
            ) from error

    @property
    def networks(self) -> tuple[Network, ...]:
        """The detector's two, and then a guided model's three or else the one generator."""
        if any(name.startswith("step.") for name in self.hashes):
            return "scanner", "locator", "field_generator", "guide", "step"
        return "scanner", "locator", "generator"

    @staticmethod
    def graph_name(network: str, precision: Precision) -> str:
        """The file name of a network's ONNX graph."""
        return f"{network}.{precision}.onnx"

    def graph(self, network: str, precision: Precision) -> bytes:
        """A network's ONNX graph. One that has no INT8 form is given in FP32."""
        if precision == "int8" and self.graph_name(network, precision) not in self.hashes:
            precision = "fp32"
        return self.read(self.graph_name(network, precision))

    def read(self, name: str) -> bytes:
        """The contents of one of the folder's files."""
        path = self.path / name
        contents = path.read_bytes() if path.is_file() else None
        if contents is None or hashlib.sha256(contents).hexdigest() != self.hashes.get(name):
            raise ModelError(
                f"{path} is {'missing' if contents is None else 'damaged (wrong checksum)'}. "
                "Copy or export the folder again, or reinstall mirage-sdk."
            )
        return contents

    @classmethod
    def write(cls, path: Path, files: dict[str, bytes], details: dict[str, Any]) -> "ModelFolder":
        """Fill the existing folder `path` with `files` and a manifest that holds `details`."""
        for name, contents in files.items():
            (path / name).write_bytes(contents)
        hashes = {name: hashlib.sha256(contents).hexdigest() for name, contents in files.items()}
        manifest = {**details, "format_version": FORMAT_VERSION, "sha256": hashes}
        (path / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        return cls(path)
