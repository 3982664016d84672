"""The errors that the SDK raises on purpose. Each message names a cause and a remedy."""


class MirageError(Exception):
    """Base class of every error below."""


class InputError(MirageError, ValueError):
    """A frame, file or option cannot be used as given."""


class ModelError(MirageError, RuntimeError):
    """A model is missing or damaged, or gave a result that would not protect the face."""


class BackendError(MirageError, RuntimeError):
    """The backend that was asked for cannot run on this machine."""
