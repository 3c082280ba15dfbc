"""Token and patch rows of CUB-100 and CEBaB, which are extracted once into a cache folder."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from PIL import Image
from sklearn.utils import Bunch

from benchmarks import embed
from benchmarks.label_reviews import as_columns
from benchmarks.publishers import cebab, cub
from skanycbm import LayerStack, extract_layers

PATCH_LAYER = "layernorm"
TOKEN_LAYER = "transformer.layer.3"
N_TRAINING_REVIEWS = 5000


def bird_pixels(picture):
    """As `benchmarks.embed` prepares a picture for DINOv2."""
    shares = np.asarray(picture.resize(embed.IMAGE_SIZE, Image.Resampling.BICUBIC)) / 255
    pixels = (shares - embed.IMAGENET_MEAN) / embed.IMAGENET_SD
    return torch.from_numpy(pixels).permute(2, 0, 1).float()


def cached_rows(path, load_network, inputs, layer, **options):
    """The layer folder at `path`, which is extracted if it is not there."""
    if not path.exists():
        extract_layers(load_network(), inputs, layer, path=path, dtype="float16", **options)
    return LayerStack.open(path)


@cache
def bird_files(data, cache_folder):
    """The archive, and the path of each of its pictures."""
    birds, folder = cub.Cub(data / "raw" / cub.ARCHIVES["cub100"]), cache_folder / "cub100-pictures"
    folder.mkdir(parents=True, exist_ok=True)
    return birds, birds.unpack(range(len(birds.samples)), folder)


def load_birds(data, cache_folder):
    """DINOv2's final patches. `truth` has a line per picture, and `samples` says its split."""
    birds, paths = bird_files(data, cache_folder)
    tokens = cached_rows(
        cache_folder / "cub100-patches",
        lambda: embed.pretrained("AutoModel", embed.IMAGE_MODEL),
        paths,
        PATCH_LAYER,
        pool="tokens",
        processor=bird_pixels,
    )
    samples = birds.samples.copy()
    training = np.flatnonzero(samples["split"] == "train")
    samples.loc[np.random.default_rng(0).permutation(training)[:750], "split"] = "dev"
    return Bunch(tokens=tokens, inputs=paths, samples=samples, truth=birds.concepts)


def load_reviews(data, cache_folder):
    """DistilBERT's tokens after its fourth block, for a sample of the training reviews."""
    reviews = cebab.read_cebab(data / "raw" / cebab.ARCHIVE)
    is_training = reviews.samples["split"] == "train"
    left_out = reviews.samples[is_training].sample(frac=1, random_state=0)[N_TRAINING_REVIEWS:]
    samples = reviews.samples.drop(left_out.index)
    texts = [reviews.texts[row] for row in samples.index]
    tokens = cached_rows(
        cache_folder / "cebab-tokens",
        lambda: embed.pretrained("AutoModel", embed.TEXT_MODEL),
        texts,
        TOKEN_LAYER,
        pool="tokens",
        tokenizer=embed.pretrained("AutoTokenizer", embed.TEXT_MODEL),
    )
    truth = as_columns(reviews.concepts.loc[samples.index]).reset_index(drop=True)
    samples = samples.reset_index(names="row")
    return Bunch(tokens=tokens, inputs=texts, samples=samples, truth=truth)


def mean_rows(tokens):
    """Each sample's mean token, as ``pool="mean"`` gives it."""
    layer, bounds = tokens[tokens.names[0]], np.r_[0, np.bincount(tokens.groups).cumsum()]
    return np.array([layer[a:b].mean(axis=0, dtype=np.float32) for a, b in pairwise(bounds)])


def of_samples(tokens, samples):
    """The token rows of some samples, which `label` gives back in ascending order."""
    return tokens[np.isin(tokens.groups, samples)]
