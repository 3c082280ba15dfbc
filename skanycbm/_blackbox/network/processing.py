"""How pictures and rows of numbers become a network's inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import default_collate

from skanycbm._blackbox.network import huggingface, modes
from skanycbm._blackbox.network.batches import map_tensors, takes_token_ids, tensors_in
from skanycbm._data.inputs.pictures import FULL_SIZE, PictureList
from skanycbm._messages.wording import brief
from skanycbm._numerics.threads import one_thread_each

PIXELS_PER_THREAD = 2 * 224 * 224
"""Of one pass on a CPU. The feature maps of more do not stay in its cache."""


class Processed(NamedTuple):
    """One input's tensors, without an axis of samples."""

    sample: int
    inputs: Any
    size: tuple[int, int] = (0, 0)
    full_size: tuple[int, int] = (0, 0)
    """A picture's width and height as the processor got it, and before it was reduced for that."""

    def shapes(self) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(self.inputs)]


class Stacking:
    """Inputs share a batch only where they have one shape, so that none is padded."""

    def __init__(self, network: nn.Module) -> None:
        device = modes.device_of(network)
        self.dtype, self.is_on_cpu = modes.dtype_of(network), device is None or device.type == "cpu"
        convolutions = (part for part in network.modules() if isinstance(part, nn.Conv2d))
        self.n_channels = next((part.in_channels for part in convolutions), None)

    def together(self, members: Sequence[Processed], *, is_plain: bool) -> list[Processed]:
        shapes = members[0].shapes()
        if self.is_on_cpu and self.n_channels and len(shapes[0]) == 3:
            n_pixels = PIXELS_PER_THREAD * max(torch.get_num_threads(), 2)
            members = members[: max(n_pixels // math.prod(shapes[0][1:]), 1)]
        return list(takewhile(lambda member: member.shapes() == shapes, members))

    def collate(self, members: Sequence[Processed], *, is_plain: bool) -> Any:
        def prepared(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():
                return tensor
            # A convolution follows the layout of its input, so the weights can stay as they are.
            is_fast = self.is_on_cpu and self.n_channels and tensor.ndim == 4 and not is_plain
            layout = torch.channels_last if is_fast else torch.contiguous_format
            return tensor.to(self.dtype).contiguous(memory_format=layout)

        return map_tensors(default_collate([member.inputs for member in members]), prepared)


class Processing(Stacking):
    """Each picture is processed alone: in RGB or, if only that suits the network, in grey."""

    def __init__(self, processor: Any, network: nn.Module) -> None:
        if not callable(processor) or huggingface.is_tokenizer(processor):
            raise TypeError(
                f"processor={brief(processor)} does not process pictures. Pass "
                "AutoImageProcessor.from_pretrained(name), or a function from a PIL image to a "
                "tensor."
            )
        super().__init__(network)
        self.transform, self.mode = huggingface.as_transform(processor), "RGB"
        self.side = huggingface.resized_side(processor)
        if self.n_channels == 1 and not self._makes_grey():
            self.mode = "L"

    def process(self, pictures: PictureList, samples: Iterable[int]) -> list[Processed]:
        def one(sample: int) -> Processed:
            picture = pictures.open(sample, self.side)
            return Processed(sample, self.inputs(picture), picture.size, picture.info[FULL_SIZE])

        with one_thread_each() as parallel:
            return list(parallel(one, samples))

    def inputs(self, picture: Image.Image) -> Any:
        inputs = self.transform(picture.convert(self.mode))
        inputs = torch.tensor(inputs) if isinstance(inputs, np.ndarray) else inputs
        if not isinstance(inputs, torch.Tensor | Mapping):
            raise TypeError(
                f"processor gave a {type(inputs).__name__} for a picture. End it with a step that "
                "gives a tensor, such as ToTensor()."
            )
        return inputs

    def pixels(self, picture: Image.Image) -> np.ndarray:
        return next(tensors_in(self.inputs(picture))).double().numpy()

    def _makes_grey(self) -> bool:
        try:
            return 3 not in self.pixels(Image.new("RGB", (256, 256))).shape
        # A processor for one channel fails on three in its own way.
        except Exception:
            return False


def as_tensor(inputs: Any, network: nn.Module) -> torch.Tensor:
    """An array or a table as the network takes it: token ids, or floats of its own precision."""
    array = inputs
    if isinstance(inputs, pd.DataFrame) and all(kind.kind in "biuf" for kind in inputs.dtypes):
        are_integers = all(kind.kind in "iu" for kind in inputs.dtypes)
        are_whole = are_integers and inputs.notna().all(axis=None)
        array = inputs.to_numpy(np.int64) if are_whole else inputs.to_numpy(float, na_value=np.nan)
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or array.ndim < 2:
        raise TypeError(
            f"inputs is {brief(inputs, 60)}. Pass texts with tokenizer=, pictures with processor=, "
            "or one array of numbers that is ready for the network, with a row for each input."
        )
    if not np.isfinite(array).all():
        raise ValueError("inputs contains NaN or inf. Fill those in as you did for the network.")
    are_ids = array.dtype.kind in "iu" and takes_token_ids(network)
    dtype = torch.int64 if are_ids else modes.dtype_of(network)
    return torch.tensor(np.ascontiguousarray(array), dtype=dtype)
