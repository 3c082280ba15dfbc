"""`skanycbm extract` on folders of models, texts and pictures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from skanycbm import LayerStack, extract_layers
from skanycbm._cli.main import main

transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "food", "soup"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 32}
TEXTS = ["good food, bad soup", '"bad', "soup"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its own messages, which are "" on success."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    Path("texts.txt").write_text("\n".join(TEXTS))

    def messages(command):
        status = main(command.split())
        lines = [line for line in capsys.readouterr().err.splitlines() if "skanycbm:" in line]
        assert bool(status) == any("error:" in line for line in lines)
        return " ".join(lines)

    return messages


@pytest.fixture
def tokenizer():
    template = "{{ cls_token }}{% for message in messages %}{{ message.content }} {% endfor %}"
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    return transformers.BertTokenizer(vocab=vocabulary, chat_template=template)


@pytest.fixture
def bert(run, tokenizer):
    """Its checkpoint lacks the pooler, on which no hidden state depends."""
    net = transformers.BertForMaskedLM(transformers.BertConfig(**TEXT))
    net.save_pretrained("net")
    tokenizer.save_pretrained("net")
    return net


@pytest.fixture
def photos(run):
    """Dark cats and bright dogs, and a model for them."""
    net = transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=8, patch_size=4))
    processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    for part in net, processor:
        part.save_pretrained("net")
    rng, ids = np.random.default_rng(0), []
    for name, darkest in ("cat", 0), ("dog", 128):
        Path("photos", name).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(darkest, darkest + 128, size=(9, 12, 3), dtype=np.uint8)
            ids.append(f"{name}/{number}.png")
            Image.fromarray(pixels).save(f"photos/{ids[-1]}")
    paths = [f"photos/{path}" for path in ids]
    return extract_layers(net, paths, "hidden_states", processor=processor, ids=ids)


def test_texts_and_chats_give_what_the_library_gives(run, bert, tokenizer):
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    for file, inputs in ("texts.txt", TEXTS), ("chats.jsonl", chats):
        assert run(f"extract net {file} --out layers --overwrite") == ""
        expected = extract_layers(bert, inputs, "hidden_states.1", tokenizer=tokenizer)
        stack = LayerStack.open("layers")
        assert_allclose(stack["hidden_states.1"], expected["hidden_states.1"], atol=1e-5)


def test_a_folder_of_pictures_has_ids_and_classes_that_probe_reads(run, photos):
    assert run("extract net photos --out layers") == ""
    stack = LayerStack.open("layers")
    assert stack.ids.tolist() == photos.ids.tolist()
    assert stack.concepts["class"].tolist() == ["cat"] * 12 + ["dog"] * 12
    assert_allclose(stack["hidden_states.1"], photos["hidden_states.1"], atol=1e-5)
    assert "error" not in run("probe layers --out study")
    assert "class::dog" in Path("study/probing.csv").read_text()


@pytest.mark.usefixtures("photos")
def test_mistakes_with_pictures_are_named(run):
    Path("empty").mkdir()
    assert "holds no pictures" in run("extract net empty --out layers")
    assert "--id-column is for texts" in run("extract net photos --out layers --id-column id")
    assert "as a model of texts" in run("extract net texts.txt --out layers")
    Path("photos/dog/7.png").write_text("<html>")
    assert "7.png', cannot be read" in run("extract net photos --out layers")
    assert not Path("layers").exists()


def test_a_model_folder_without_its_tokenizer_is_refused(run):
    transformers.BertModel(transformers.BertConfig(**TEXT)).save_pretrained("net")
    assert "tokenizer.save_pretrained" in run("extract net texts.txt --out layers")
    assert not Path("layers").exists()


def test_a_checkpoint_that_lacks_weights_is_refused(run, tokenizer):
    """For a DPR context encoder, AutoModel builds another class and leaves its weights random."""
    transformers.DPRContextEncoder(transformers.DPRConfig(**TEXT)).save_pretrained("net")
    tokenizer.save_pretrained("net")
    assert "would be random" in run("extract net texts.txt --out layers")


@pytest.mark.usefixtures("bert")
def test_mistakes_with_texts_are_named(run):
    assert "would be random" in run("extract net texts.txt --out layers --layers pooler")
    Path("long.txt").write_text("good " * 50)
    assert "positions for 32" in run("extract net long.txt --out layers --max-length 100")
    Path("gap.csv").write_text("text,stars\n,\ngood,5\n,1")
    assert "Text 3 of INPUTS is blank" in run("extract net gap.csv --out layers")
    assert not Path("layers").exists()


@pytest.mark.usefixtures("bert")
def test_blank_rows_are_left_out_of_the_texts_and_of_the_same_files_concepts(run):
    rows = [
        f"{'good ' if row % 2 else 'bad '}{'soup ' * (row // 2)},{row % 2}" for row in range(40)
    ]
    Path("gaps.csv").write_text("\n".join(["Text,Good", *rows[:5], "", *rows[5:], ",", ","]))
    assert run("extract net gaps.csv --out layers --text-column text") == ""
    assert len(LayerStack.open("layers")) == 40
    assert run("probe layers gaps.csv --out study --ignore text") == ""
    assert pd.read_csv("study/probing.csv")["score"].max() > 0.9


@pytest.mark.parametrize(
    "command",
    ["extract net texts.txt", "explain net texts.txt", "label net texts.txt --concepts a"],
)
def test_an_output_that_cannot_be_written_is_named_before_the_model_is_loaded(run, command):
    assert "Cannot write" in run(f"{command} --out texts.txt/out.csv")
