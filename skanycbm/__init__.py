"""Probe a trained model's layers for concepts, and correct it through them."""

from skanycbm._data.stack import LayerStack

__version__ = "0.1.0"

__all__ = [
    "LayerStack",
]
