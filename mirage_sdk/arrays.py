"""Names for the array types in signatures."""

from typing import Any

from numpy.typing import NDArray

# OpenCV's stubs lose the dtype at every call, so docstrings state it instead.
Array = NDArray[Any]
