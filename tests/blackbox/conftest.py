import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils import Bunch

WORDS = [
    "the",
    "soup",
    "was",
    "cold",
    "good",
    "bad",
    "staff",
    "loud",
    "very",
    "un",
    "##kind",
    "##s",
]


@pytest.fixture(scope="session")
def tokenizer(transformers):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        unk_token="[UNK]",
        model_input_names=["input_ids", "attention_mask"],
    )


@pytest.fixture(scope="session")
def corpus():
    """Made-up texts of unequal length, with all three kinds of concept."""
    rng = np.random.default_rng(0)
    pool = [*WORDS[:9], "unkind", "soups"]
    words = [rng.choice(pool, rng.integers(2, 12)).tolist() for _ in range(120)]
    table = {
        "mood": ["good" if "good" in w else "bad" if "bad" in w else "none" for w in words],
        "soup": ["soup" in w for w in words],
        "length": [len(w) + 0.5 for w in words],
    }
    return Bunch(words=words, texts=[" ".join(w) for w in words], table=pd.DataFrame(table))


@pytest.fixture(scope="session")
def tiny(transformers):
    """Builds an untrained three-block model."""
    sizes = {"vocab_size": 16, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": None}
    sizes |= {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"initializer_range": 0.3, "max_position_embeddings": 40}
    wide, pictures = {"intermediate_size": 24}, {"image_size": 8, "patch_size": 4}
    kinds = {
        "bert": (transformers.BertForSequenceClassification, transformers.BertConfig, wide),
        "distilbert": (transformers.DistilBertModel, transformers.DistilBertConfig, {}),
        "gpt2": (transformers.GPT2LMHeadModel, transformers.GPT2Config, {}),
        "llama": (transformers.LlamaForCausalLM, transformers.LlamaConfig, wide),
        "roberta": (transformers.RobertaModel, transformers.RobertaConfig, wide),
        "mamba": (transformers.MambaModel, transformers.MambaConfig, {}),
        "rwkv": (transformers.RwkvModel, transformers.RwkvConfig, wide),
        "vit": (transformers.ViTModel, transformers.ViTConfig, wide | pictures),
    }

    def build(kind, seed=0):
        torch.manual_seed(seed)
        model, config, more = kinds[kind]
        return model(config(**sizes, **more)).eval()

    return build
