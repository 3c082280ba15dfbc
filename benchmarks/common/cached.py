"""Layers that are extracted once: those under ``DATA/embeddings``, and those of a cache folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from benchmarks.common.models import pretrained
from skanycbm import LayerStack, extract_layers


def _folder(data, name):
    folder = Path(data) / "embeddings" / name
    if not folder.is_dir():
        raise FileNotFoundError(
            f"'{folder}' does not exist. Pass the data folder, and make the embeddings with "
            "python -m benchmarks.paper.embed."
        )
    return folder


def load_cub(folder, table="concepts", name="cub100"):
    """`stack` has every row and the chosen concept table; `train` and `test` are its splits."""
    folder = _folder(folder, name)
    samples = pd.read_csv(folder / "samples.csv")
    concepts = pd.read_csv(folder / f"{table}.csv")
    stack = LayerStack(LayerStack.open(folder / "layers"), concepts=concepts)
    is_train, y = (samples["split"] == "train").to_numpy(), samples["label"].to_numpy()
    with np.load(folder / "head.npz") as head:
        return Bunch(
            stack=stack,
            samples=samples,
            y=y,
            train=stack[is_train],
            test=stack[~is_train],
            y_train=y[is_train],
            y_test=y[~is_train],
            head=(head["weight"], head["bias"]),
        )


def shrink(cub):
    """Cut what `load_cub` gave to 16 features a layer, in place, for a tiny run."""
    for part in "stack", "train":
        layers = {name: cub[part][name][:, :16] for name in cub[part].names}
        cub[part] = LayerStack(layers, concepts=cub[part].concepts)


def load_cebab(folder):
    """`stack` has every row; `heads` maps "sst2" and "stars" to functions that return logits."""
    folder = _folder(folder, "cebab")
    stack = LayerStack(
        LayerStack.open(folder / "layers"), concepts=pd.read_csv(folder / "concepts.csv")
    )
    with np.load(folder / "head_sst2.npz") as sst2, np.load(folder / "head_stars.npz") as stars:
        mlp, linear = dict(sst2), dict(stars)

    def sst2_head(cls):
        hidden = np.maximum(cls @ mlp["weight1"].T + mlp["bias1"], 0)
        return hidden @ mlp["weight2"].T + mlp["bias2"]

    return Bunch(
        stack=stack,
        samples=pd.read_csv(folder / "samples.csv", dtype={"id": str, "original_id": str}),
        pairs=pd.read_csv(folder / "pairs.csv"),
        heads={"sst2": sst2_head, "stars": lambda cls: cls @ linear["weight"].T + linear["bias"]},
    )


def cached_layers(path, model_name, inputs, layers, **options):
    """The layer folder at `path`, which is extracted from that model's body if it is not there."""
    if not path.exists():
        extract_layers(pretrained("AutoModel", model_name), inputs, layers, path=path, **options)
    return LayerStack.open(path)
