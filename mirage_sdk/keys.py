"""Keys, and the synthetic pseudo-identity z that a key stands for."""

import hashlib
import secrets

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError

IDENTITY_SIZE = 128


def random_key() -> str:
    """A key that nobody can guess."""
    return secrets.token_hex(16)


def pseudo_identity(key: str) -> Array:
    """z for a key: 128 float32 values of +1 or -1, the leading bits of the key's SHA-256."""
    if not isinstance(key, str) or not key:
        # The value stays out of the message: it may be a secret of the wrong type.
        raise InputError("A key must be a non-empty string. Leave it out to get a random one.")
    digest = hashlib.sha256(b"mirage-sdk key 1\0" + key.encode("utf-8", "surrogatepass")).digest()
    bits = np.unpackbits(np.frombuffer(digest, np.uint8))[:IDENTITY_SIZE]
    return bits.astype(np.float32) * 2 - 1
