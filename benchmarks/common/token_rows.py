"""Token and patch rows of CUB-100 and CEBaB, which are extracted once into a cache folder."""

from functools import cache
from itertools import pairwise

import numpy as np
from sklearn.utils import Bunch

from benchmarks.common import models
from benchmarks.common.cached import cached_layers
from benchmarks.common.phrases import as_columns
from benchmarks.common.publishers import cebab, cub
from skanycbm import LayerStack, extract_layers

PATCH_LAYER = "layernorm"
TOKEN_LAYER = "transformer.layer.3"
BLOCKS = "distilbert.transformer.layer"
N_TRAINING_REVIEWS = 5000


@cache
def bird_files(data, cache_folder):
    """The archive, and the path of each of its pictures."""
    birds, folder = cub.read_cub(data), cache_folder / "cub100-pictures"
    folder.mkdir(parents=True, exist_ok=True)
    return birds, birds.unpack(range(len(birds.samples)), folder)


def load_birds(data, cache_folder):
    """DINOv2's final patches. `truth` has a line per picture, and `samples` says its split."""
    birds, paths = bird_files(data, cache_folder)
    tokens = cached_layers(
        cache_folder / "cub100-patches",
        models.IMAGE_MODEL,
        paths,
        PATCH_LAYER,
        pool="tokens",
        dtype="float16",
        processor=models.bird_pixels,
    )
    samples = birds.samples.copy()
    training = np.flatnonzero(samples["split"] == "train")
    samples.loc[np.random.default_rng(0).permutation(training)[:750], "split"] = "dev"
    return Bunch(tokens=tokens, inputs=paths, samples=samples, truth=birds.concepts)


def load_reviews(data, cache_folder):
    """DistilBERT's tokens after its fourth block, for a sample of the training reviews."""
    reviews = cebab.read_cebab(data)
    is_training = reviews.samples["split"] == "train"
    left_out = reviews.samples[is_training].sample(frac=1, random_state=0)[N_TRAINING_REVIEWS:]
    samples = reviews.samples.drop(left_out.index)
    texts = [reviews.texts[row] for row in samples.index]
    tokens = cached_layers(
        cache_folder / "cebab-tokens",
        models.TEXT_MODEL,
        texts,
        TOKEN_LAYER,
        pool="tokens",
        dtype="float16",
        tokenizer=models.pretrained("AutoTokenizer", models.TEXT_MODEL),
    )
    truth = as_columns(reviews.concepts.loc[samples.index]).reset_index(drop=True)
    samples = samples.reset_index(names="row")
    return Bunch(tokens=tokens, inputs=texts, samples=samples, truth=truth)


def block_means(texts, cache_folder):
    """Each DistilBERT block's mean token. A cache folder is for all of CEBaB's training reviews."""
    path = None if cache_folder is None else cache_folder / "cebab-blocks"
    if path is not None and path.exists():
        return LayerStack.open(path)
    net = models.pretrained("AutoModelForSequenceClassification", models.TEXT_MODEL)
    tokenizer = models.pretrained("AutoTokenizer", models.TEXT_MODEL)
    return extract_layers(net, texts, f"{BLOCKS}.*", tokenizer=tokenizer, path=path)


def mean_rows(tokens):
    """Each sample's mean token, as ``pool="mean"`` gives it."""
    layer, bounds = tokens[tokens.names[0]], np.r_[0, np.bincount(tokens.groups).cumsum()]
    return np.array([layer[a:b].mean(axis=0, dtype=np.float32) for a, b in pairwise(bounds)])


def of_samples(tokens, samples):
    """The token rows of some samples, which `label` gives back in ascending order."""
    return tokens[np.isin(tokens.groups, samples)]
