"""The pretrained networks that several benchmarks run, from Hugging Face."""

import numpy as np
import torch
from PIL import Image

IMAGE_MODEL = "facebook/dinov2-small"
CONVOLUTIONAL_MODEL = "microsoft/resnet-50"
TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_SIZE = (168, 168)
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pretrained(kind, name):
    # Imported late: it takes seconds, and experiments on cached embeddings do not need it.
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def bird_pixels(picture):
    """A picture as `IMAGE_MODEL` gets it, for the cached embeddings and for patch rows alike."""
    shares = np.asarray(picture.resize(IMAGE_SIZE, Image.Resampling.BICUBIC)) / 255
    return torch.from_numpy((shares - IMAGENET_MEAN) / IMAGENET_SD).permute(2, 0, 1).float()
