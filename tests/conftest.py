import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, LayerStack, extract_layers

os.environ.setdefault("MPLBACKEND", "Agg")
# Inherited by the workers of `pytest -n`, whose thread pools would otherwise fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    for item in items:
        if (
            "data_folder" in getattr(item, "fixturenames", ())
            or item.path.parent.name == "benchmarks"
        ):
            item.add_marker(pytest.mark.measurement)


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    """Unseeded fits still differ from each other, but no test passes or warns by luck."""
    seeds, default_rng = np.random.SeedSequence(0), np.random.default_rng

    def seeded(seed=None):
        return default_rng(seeds.spawn(1)[0] if seed is None else seed)

    monkeypatch.setattr(np.random, "default_rng", seeded)


@pytest.fixture
def short_rounds(monkeypatch):
    """Shortens a small network's fix, for a test that is not about how well the defaults fix."""
    monkeypatch.setattr("skanycbm._editing.fixing.tuning.SMALL_STEPS", 40)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SKANYCBM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SKANYCBM_DATA to a folder with raw/ and embeddings/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cub(data_folder):
    """CUB-100's cached layers, with each species' concepts, and their head. Do not modify."""
    folder = data_folder / "embeddings" / "cub100"
    samples, concepts = (pd.read_csv(folder / name) for name in ("samples.csv", "concepts.csv"))
    stack = LayerStack(LayerStack.open(folder / "layers"), concepts=concepts)
    is_train, y = (samples["split"] == "train").to_numpy(), samples["label"].to_numpy()
    with np.load(folder / "head.npz") as head:
        return Bunch(
            folder=folder,
            is_train=is_train,
            train=stack[is_train],
            test=stack[~is_train],
            y_train=y[is_train],
            y_test=y[~is_train],
            head=(head["weight"], head["bias"]),
        )


@pytest.fixture(scope="session")
def pretrained():
    """A function that gives a published model and its tokenizer, or skips."""

    def load(name, kind="AutoModel"):
        transformers = pytest.importorskip("transformers")
        try:
            net = getattr(transformers, kind).from_pretrained(name)
            return net, transformers.AutoTokenizer.from_pretrained(name)
        except OSError as error:
            pytest.skip(f"cannot download {name}: {error}")

    return load


@pytest.fixture(scope="session")
def reviews():
    """Made-up reviews whose class follows from `food` and `loud`. Do not modify.

    The layer "noise" holds nothing, and "middle" and "final" hold every concept. The head reads the
    first four features of "final" alone, so the concept group "view" is encoded and ignored.
    """
    rng, n = np.random.default_rng(0), 900
    food, loud, view = (
        rng.integers(3, size=n),
        rng.integers(2, size=n),
        rng.integers(2, size=(n, 2)),
    )
    cells = np.column_stack([np.eye(3)[food], loud, view])
    table = pd.DataFrame(
        {
            "food": np.array(["Negative", "Positive", "unknown"])[food],
            "loud": loud,
            "view::sea": view[:, 0],
            "view::park": view[:, 1],
        }
    )
    layers = {
        "noise": rng.normal(size=(n, 5)),
        "middle": cells @ rng.normal(size=(6, 12)) + 0.4 * rng.normal(size=(n, 12)),
        "final": 5 + np.pad(cells, ((0, 0), (0, 2))) + 0.25 * rng.normal(size=(n, 8)),
    }
    weight = np.zeros((3, 8))
    weight[:, :4] = [[6, 0, 0, 0], [0, 6, 0, 0], [0, 0, 6, 12]]
    head = weight, -5 * weight.sum(axis=1)
    return Bunch(
        stack=LayerStack(layers, concepts=table),
        X=layers["final"],
        table=table,
        cells=cells,
        y=np.where(loud, 2, food),
        head=head,
        logits=layers["final"] @ head[0].T + head[1],
    )


@pytest.fixture(scope="session")
def linear():
    """The parameters of an AnyCBM with two linear maps."""
    return {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": (), "random_state": 0}


@pytest.fixture(scope="session")
def model(reviews, linear):
    """A classifier fitted on the first 600 reviews. Do not modify."""
    return AnyCBMClassifier(reviews.head, **linear).fit(reviews.stack[:600])


@pytest.fixture(scope="session")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def timm_folder(transformers, tmp_path):
    """A checkpoint of timm's smallest ResNet, as yet without its weights."""
    (folder := tmp_path / "timm").mkdir()
    (folder / "config.json").write_text(
        '{"architecture": "test_resnet", "num_classes": 2, "label_names": ["cat", "dog"],'
        ' "pretrained_cfg": {"input_size": [3, 32, 32]}}'
    )
    return folder


@pytest.fixture(scope="session")
def squares():
    """Grey pictures of 48 × 32 pixels, with red and blue cells in a grid of 4 × 4."""
    import torch  # Only now, after OMP_NUM_THREADS is set.

    rng = np.random.default_rng(0)
    pictures = rng.integers(120, 130, (120, 32, 48, 3), dtype=np.uint8)
    has = rng.random((120, 2)) < 0.4
    cells = np.array([rng.permutation(16)[:2] for _ in pictures])
    for sample, colour in np.argwhere(has):
        row, column = divmod(cells[sample, colour], 4)
        square = np.s_[8 * row : 8 * row + 8, 12 * column : 12 * column + 12]
        pictures[sample][square] = [(250, 0, 0), (0, 0, 250)][colour]
    net = torch.nn.Sequential(torch.nn.AvgPool2d((8, 12)))

    def processor(picture):
        return torch.tensor(np.array(picture) / 255).permute(2, 0, 1)

    stack = extract_layers(net, list(pictures), "0", pool="tokens", processor=processor)
    return Bunch(
        pictures=list(pictures), has=has, cells=cells, stack=stack, net=net, processor=processor
    )


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    # The headless shell comes first, since it builds no window around each tab.
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=executable, args=["--disable-quic"])
        yield chromium
        chromium.close()
