"""Untrained models of each kind that labels, which need no download."""

import numpy as np
import pytest
import torch

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "food", "soup", "red", "blue"]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.5}
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 24}


@pytest.fixture(scope="session")
def tokenizer(transformers):
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


@pytest.fixture(scope="session")
def classifier(transformers, tokenizer):
    """Builds a classifier of text pairs with these labels, and its tokenizer."""

    def build(labels=("entailment", "not_entailment"), seed=0):
        torch.manual_seed(seed)
        names = {
            "id2label": dict(enumerate(labels)),
            "label2id": {k: n for n, k in enumerate(labels)},
        }
        config = transformers.BertConfig(**TEXT, **names)
        return transformers.BertForSequenceClassification(config).eval(), tokenizer

    return build


@pytest.fixture(scope="session")
def two_towers(transformers, tokenizer):
    """Builds a "CLIP" or a "Siglip", and its processor."""

    def build(kind="CLIP"):
        torch.manual_seed(0)
        text = TEXT | {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
        vision = SIZES | {"image_size": 8, "patch_size": 4}
        config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision)
        resizer = transformers.SiglipImageProcessorPil(size={"height": 8, "width": 8})
        words = type(tokenizer)(
            vocab=tokenizer.get_vocab(), model_input_names=["input_ids", "attention_mask"]
        )
        processor = getattr(transformers, f"{kind}Processor")(resizer, words)
        return getattr(transformers, f"{kind}Model")(config).eval(), processor

    return build


@pytest.fixture(scope="session")
def texts():
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS[5:], rng.integers(3, 12))) for _ in range(30)]


@pytest.fixture(scope="session")
def pictures():
    colours = np.random.default_rng(0).integers(256, size=(30, 2, 2, 3), dtype=np.uint8)
    return list(colours.repeat(5, axis=1).repeat(6, axis=2))
