"""The first three blocks of VGG-16, for the perceptual and attribute losses."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk import hub
from mirage_sdk.errors import ModelError

_BLOCKS = ((0, 2), (5, 7), (10, 12, 14))  # layer numbers in the published weights
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Vgg(nn.Module):
    """Frozen ImageNet features, from a safetensors file or else from Hugging Face."""

    def __init__(self, path: Path | None = None) -> None:
        super().__init__()
        path = path or hub.download("timm/vgg16.tv_in1k", "model.safetensors")
        try:
            weights = load_file(path)
            for layer in (layer for block in _BLOCKS for layer in block):
                for kind in ("weight", "bias"):
                    weight = weights[f"features.{layer}.{kind}"]
                    self.register_buffer(f"{kind}_{layer}", weight, persistent=False)
        except (SafetensorError, KeyError) as error:
            raise ModelError(f"{path} is not timm's VGG-16 in safetensors ({error!r}).") from error

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """The output of each block, for Nx3xHxW RGB in 0..1."""
        mean, spread = rgb.new_tensor([_IMAGENET_MEAN, _IMAGENET_SPREAD])[..., None, None]
        features, outputs = (rgb - mean) / spread, []
        for block in _BLOCKS:
            for layer in block:
                weight, bias = self.get_buffer(f"weight_{layer}"), self.get_buffer(f"bias_{layer}")
                features = functional.conv2d(features, weight, bias, padding=1).relu()
            outputs.append(features.float())
            features = functional.max_pool2d(features, 2)
        return outputs
