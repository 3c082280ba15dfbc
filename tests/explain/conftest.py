"""Small classifiers whose reasons are known."""

import numpy as np
import pytest
import torch
from sklearn.utils import Bunch
from torch import nn

from tests.fixtures.nets import Bag

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "food", "the", "a", "posted"]


@pytest.fixture(scope="session")
def tokenizer(transformers):
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


@pytest.fixture(scope="session")
def texts():
    rng = np.random.default_rng(0)
    return [" ".join(rng.permutation(WORDS[5:])[: rng.integers(2, 5)]) for _ in range(160)]


@pytest.fixture(scope="session")
def bag():
    """Builds a network that adds up the given words' weights, as the second class's log-odds."""
    return lambda weights: Bag([float(weights.get(word, 0)) for word in WORDS])


@pytest.fixture
def few_epochs(monkeypatch):
    """Shortens the AnyCBM's fit, for a test that judges neither its readings nor its rules."""
    monkeypatch.setattr("skanycbm._fitting.nets.settings.Settings.n_epochs", lambda *_: 2)


@pytest.fixture(scope="session")
def tiny(transformers, tokenizer):
    """Builds an untrained classifier of a family, and its tokenizer or processor by keyword."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "initializer_range": 0.5}
    text = sizes | {"vocab_size": len(WORDS), "pad_token_id": 0}
    configs = {
        "Bert": text,
        "Roberta": text,
        "GPT2": text | {"bos_token_id": 2, "eos_token_id": 3},
        "ViT": sizes | {"image_size": 16, "patch_size": 4},
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    }

    def build(family, **changes):
        torch.manual_seed(0)
        config = getattr(transformers, f"{family}Config")(**configs[family] | changes)
        if "vocab_size" in configs[family]:
            kind, reader = "Sequence", {"tokenizer": tokenizer}
        else:
            resizer = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
            kind, reader = "Image", {"processor": resizer}
        return getattr(transformers, f"{family}For{kind}Classification")(config).eval(), reader

    return build


@pytest.fixture(scope="session")
def spots():
    """Grey pictures with a red and a blue square, and a conv net that says "yes" for red."""
    rng = np.random.default_rng(0)
    pictures, has = np.full((120, 3, 16, 16), 0.5, np.float32), rng.random((120, 2)) < 0.5
    for sample, colour in np.argwhere(has):
        top, left = 8 * colour + 4 * rng.integers(2), 4 * rng.integers(4)
        pictures[sample, :, top : top + 4, left : left + 4] = np.eye(3)[2 * colour, :, None, None]
    net = nn.Sequential(nn.AvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    net[3].weight.data = torch.tensor([[0.0, 0, 0], [100, -100, 0]])
    net[3].bias.data = torch.tensor([3.0, 0])
    return Bunch(pictures=pictures, has=has, net=net)
