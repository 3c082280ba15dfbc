"""A fine-tuned model of two classes, which is run without the package."""

import numpy as np
import torch
from PIL import Image

from benchmarks.common.models import pretrained

BATCH_SIZE = 32


class Classifier:
    """`reading` has its tokenizer or processor, by the keyword under which the package takes it."""

    def __init__(self, folder):
        self.reads_pictures = (folder / "preprocessor_config.json").exists()
        if self.reads_pictures:
            self.net = pretrained("AutoModelForImageClassification", folder)
            self.reading = {"processor": pretrained("AutoImageProcessor", folder)}
        else:
            self.net = pretrained("AutoModelForSequenceClassification", folder)
            self.reading = {"tokenizer": pretrained("AutoTokenizer", folder)}

    def pixels(self, paths):
        pictures = [Image.open(path).convert("RGB") for path in paths]
        return self.reading["processor"](pictures, return_tensors="pt")["pixel_values"]

    @torch.no_grad()
    def __call__(self, values):
        """The probability of class 1, for texts or for pictures' `pixels`."""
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
        return self.reading["tokenizer"](values, padding=True, truncation=True, return_tensors="pt")
