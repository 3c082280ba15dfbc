"""A checkpoint that classifies texts or pictures, which is run without the package."""

import numpy as np
import torch
from PIL import Image

from benchmarks.common.models import pretrained

BATCH_SIZE = 32


class Classifier:
    """`reading` has its tokenizer or processor, by the keyword under which the package takes it."""

    def __init__(self, source, net=None):
        (architecture,) = pretrained("AutoConfig", source).architectures
        self.net = net or pretrained(architecture, source)
        self.reads_pictures = self.net.main_input_name == "pixel_values"
        if self.reads_pictures:
            self.reading = {"processor": pretrained("AutoImageProcessor", source)}
        else:
            self.reading = {"tokenizer": pretrained("AutoTokenizer", source)}

    def read(self, values):
        """The network's arguments, for texts or for the paths of pictures."""
        if self.reads_pictures:
            pictures = [Image.open(path).convert("RGB") for path in values]
            return self.reading["processor"](pictures, return_tensors="pt")
        return self.reading["tokenizer"](values, padding=True, truncation=True, return_tensors="pt")

    def pixels(self, paths):
        return self.read(paths)["pixel_values"]

    @torch.no_grad()
    def __call__(self, values):
        """The probability of the second class, for texts or for pictures' `pixels`."""
        # Texts of about one length share a batch, which spares padding.
        order = np.argsort([len(value) for value in values], kind="stable")
        probabilities = np.empty(len(values))
        for start in range(0, len(values), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            logits = self.net(**self._batch([values[row] for row in rows])).logits
            probabilities[rows] = logits.softmax(dim=1)[:, 1]
        return probabilities

    def _batch(self, values):
        if self.reads_pictures:
            return {"pixel_values": torch.stack(values).to(memory_format=torch.channels_last)}
        return self.read(values)
