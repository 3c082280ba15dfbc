"""MNIST (LeCun, Cortes and Burges), from its four gzipped idx files."""

import gzip
import math

import numpy as np

from benchmarks.common.publishers import raw_file

PREFIXES = {"train": "train", "test": "t10k"}
UNSIGNED_BYTES = b"\x00\x00\x08"


def read_idx(path):
    content = gzip.decompress(path.read_bytes())
    if content[:3] != UNSIGNED_BYTES:
        raise ValueError(f"'{path}' is not an idx file of unsigned bytes. Download it again.")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"'{path}' has {len(values)} values for shape {shape}. Download it again.")
    return values.reshape(shape)


def read_mnist(data, split):
    """The "train" or "test" images, as bytes of shape (n_samples, 28, 28), and their digits."""
    images = read_idx(raw_file(data, f"mnist/{PREFIXES[split]}-images-idx3-ubyte.gz"))
    digits = read_idx(raw_file(data, f"mnist/{PREFIXES[split]}-labels-idx1-ubyte.gz"))
    return images, digits.astype(int)
