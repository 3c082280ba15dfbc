"""From the publishers' files to the embeddings, heads and tables that `cached` reads."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.utils import gen_batches
from torch import nn
from tqdm.auto import tqdm

from benchmarks.common.models import IMAGE_MODEL, TEXT_MODEL, bird_pixels, pretrained
from benchmarks.common.publishers import cebab, cub
from skanycbm import LayerStack, extract_layers

CUB_LAYERS = {f"block{n:02}": f"backbone.encoder.layer.{n - 1}" for n in (3, 6, 9)}
CUB_LAYERS["final"] = "final"
CUB_C, STARS_C = 0.1, 0.05


class _Backbone(nn.Module):
    """Gives the normalised CLS token a module of its own, so that it escapes mean pooling."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.final = backbone, nn.Identity()

    def forward(self, pixels):
        return self.final(self.backbone(pixels).pooler_output)


def _slices(n_samples, batch_size):
    return tqdm(list(gen_batches(n_samples, batch_size)), "Extracting", unit="batch")


def image_layers(birds, rows, device="cpu"):
    """DINOv2's layers for some rows of a `Cub`."""
    model = _Backbone(pretrained("AutoModel", IMAGE_MODEL)).to(device)
    batches = (
        torch.stack([bird_pixels(birds.image(row)) for row in rows[part]])
        for part in _slices(len(rows), 32)
    )
    stack = extract_layers(model, batches, [*CUB_LAYERS.values()], dtype="float16", verbose=False)
    return LayerStack({name: stack[module] for name, module in CUB_LAYERS.items()})


def text_layers(texts, device="cpu"):
    """DistilBERT's last CLS token for each text, and the weights of its own SST-2 head."""
    tokenizer = pretrained("AutoTokenizer", TEXT_MODEL)
    model = pretrained("AutoModelForSequenceClassification", TEXT_MODEL)
    head = {
        f"{name}{depth}": values.detach().numpy()
        for depth, layer in enumerate([model.pre_classifier, model.classifier], start=1)
        for name, values in layer.named_parameters()
    }
    batches = (
        tokenizer(texts[part], padding=True, truncation=True, return_tensors="pt")
        for part in _slices(len(texts), 64)
    )
    layer = "pre_classifier:input"
    stack = extract_layers(model.to(device), batches, layer, dtype="float16", verbose=False)
    return LayerStack({"cls": stack[layer]}), head


def linear_head(features, y, C):
    """A multinomial logistic head, laid out as in `torch.nn.Linear`."""
    model = LogisticRegression(C=C, max_iter=2000).fit(features.astype("float32"), y)
    return {"weight": model.coef_.astype("float32"), "bias": model.intercept_.astype("float32")}


@contextmanager
def _new_folder(out, name):
    """A folder that takes its name once complete, so that a stopped run leaves no false cache."""
    folder = Path(out) / "embeddings" / name
    if folder.exists():
        raise FileExistsError(f"'{folder}' exists. Delete it, or choose another folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as stage:
        draft = Path(stage) / name
        draft.mkdir()
        yield draft
        draft.rename(folder)


def _write(folder, stack, heads, tables):
    stack.save(folder / "layers")
    for name, arrays in heads.items():
        np.savez(folder / f"{name}.npz", **arrays)
    for name, table in tables.items():
        if table is not None:
            table.to_csv(folder / f"{name}.csv", index=False)


def embed_cub(data, out, name, device="cpu"):
    with _new_folder(out, name) as folder:
        birds = cub.read_cub(data, name)
        tables = {
            "samples": birds.samples,
            "concepts": birds.concepts,
            "concepts_per_image": birds.concepts_per_image(),
        }
        stack = image_layers(birds, range(len(birds.samples)), device)
        train = birds.samples.query("split == 'train'")
        head = linear_head(stack["final"][train.index], train["label"], CUB_C)
        _write(folder, stack, {"head": head}, tables)


def embed_cebab(data, out, device="cpu"):
    with _new_folder(out, "cebab") as folder:
        reviews = cebab.read_cebab(data)
        stack, sst2 = text_layers(reviews.texts, device)
        rated = reviews.samples.query("split == 'train'").dropna(subset="stars")
        stars = linear_head(stack["cls"][rated.index], rated["stars"].astype(int), STARS_C)
        tables = {name: reviews[name] for name in ("samples", "concepts", "pairs")}
        _write(folder, stack, {"head_sst2": sst2, "head_stars": stars}, tables)
