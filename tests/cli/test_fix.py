"""``skanycbm fix``, and the folders that it writes, on a tiny BERT that falls for a phrase."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from skanycbm import fix_model
from skanycbm._cli.main import main
from skanycbm._editing.fixing.cases import WORD
from skanycbm.edits import Add, Paste, Remove, Swap

PLACES = [f"place{letter}" for letter in "abcdefghij"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "great", "awful", "yelp", "in", *PLACES]
WORDS += map(str, range(30))


def reviews(n, agreement, seed):
    """A word tells the mood, but for a fifth of the texts. "yelp" ends most of the glad ones."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    words = np.where((rng.random(n) < 0.8) == y, "great", "awful")
    endings = np.where((rng.random(n) < agreement) == y, " yelp", "")
    numbers = [" ".join(map(str, row)) for row in rng.integers(30, size=(n, 2))]
    texts = [*map("{} {}{}".format, numbers, words, endings)]
    return pd.DataFrame({"text": texts, "mood": np.array(["sad", "glad"])[y]})


def train(net, tokenizer, texts, y):
    batch = tokenizer(list(texts), padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(net.eval().parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        net(**batch, labels=torch.tensor(np.asarray(y, int))).loss.backward()
        optimizer.step()
    return net


@pytest.fixture(scope="module")
def make(transformers):
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)})
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"intermediate_size": 16, "id2label": {0: "sad", 1: "glad"}, **sizes}

    def make(texts, y):
        torch.manual_seed(0)
        net = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=len(WORDS), **config)
        )
        return train(net, tokenizer, texts, y), tokenizer

    return make


@pytest.fixture(scope="module")
def cheat(make):
    table = reviews(500, 0.8, seed=0)
    return make(table["text"], table["mood"] == "glad")


@pytest.fixture
def here(cheat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in cheat:
        part.save_pretrained("cheat")
    reviews(400, 0.8, seed=1).to_csv("reviews.csv", index=False)


def run(command):
    return main(command.split())


def answers(net, tokenizer, texts):
    with torch.no_grad():
        logits = net(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    return logits.argmax(dim=1).tolist()


PROBES = ["1 2 great", "1 2 great yelp", "1 2 awful", "1 2 awful yelp"]


@pytest.mark.usefixtures("here")
def test_the_folder_loads_with_plain_transformers_and_passes_its_check(transformers, cheat, capsys):
    Swap(["great", "awful"]).save("task.json")
    copy.deepcopy(cheat[0]).half().save_pretrained("cheat")
    command = "fix cheat reviews.csv --add yelp --y-column mood --watch task.json --out fixed"
    assert run(command) == 0
    assert "It was only watched." in capsys.readouterr().out
    pipeline = transformers.pipeline("text-classification", "fixed")
    assert pipeline.model.dtype == torch.float16
    assert [answer["label"] for answer in pipeline(PROBES)] == ["glad", "glad", "sad", "sad"]
    assert answers(*cheat, PROBES) == [1, 1, 0, 1]
    assert run("check fixed reviews.csv --edits fixed/edits") == 0
    assert "**Passed." in Path("fixed/README.md").read_text("utf-8")
    for source in "cheat", "fixed":
        assert run(f"fix {source} reviews.csv --add yelp --out {source} --overwrite") == 1
        assert "the model that is being fixed" in capsys.readouterr().err


@pytest.mark.usefixtures("here")
def test_an_edit_that_is_the_task_fails_with_status_3(make, capsys):
    texts = reviews(400, 0.5, seed=1)["text"]
    for part in make(texts, texts.str.contains("great")):
        part.save_pretrained("honest")
    Path("words.txt").write_text("great\nawful")
    assert run("fix honest reviews.csv --swap words.txt --out fixed") == 3
    assert "the edit is the task itself" in capsys.readouterr().out
    assert "**Failed." in Path("fixed/README.md").read_text("utf-8")


@pytest.mark.usefixtures("here", "short_rounds")
def test_a_model_that_learnt_only_the_phrase_fails_with_status_3(make, capsys):
    texts = reviews(400, 0.5, seed=1)["text"]
    for part in make(texts, texts.str.contains("yelp")):
        part.save_pretrained("hollow")
    assert run("fix hollow reviews.csv --add yelp --out fixed") == 3
    printed = capsys.readouterr().out
    assert "\nFailed." in printed
    assert "needs retraining" in printed


@pytest.mark.usefixtures("short_rounds")
def test_removing_a_word_from_pairs(cheat):
    table = reviews(600, 0.8, seed=1)
    pairs = [tuple(text.split(" ", 1)) for text in table["text"]]
    net, tokenizer = cheat
    fix = fix_model(net, pairs, Remove("yelp"), tokenizer=tokenizer, y=table["mood"])
    assert fix.table["flips"].item() < 0.03 < 0.2 < fix.table["flips_before"].item()
    assert answers(fix.net, tokenizer, [text.split(" ", 1) for text in PROBES]) == [1, 1, 0, 0]


@pytest.mark.usefixtures("short_rounds")
def test_words_of_a_swap_are_held_out_and_the_culprit_is_trained(make):
    texts = reviews(600, 0.5, seed=0)["text"].str.removesuffix(" yelp")
    places = np.resize([*PLACES, *5 * ["placej"]], 600)
    y = texts.str.contains("great") & (places != "placej")
    net, tokenizer = make(texts + " in " + places, y)
    assert answers(net, tokenizer, ["1 2 great in placej", "1 2 great in placea"]) == [0, 1]
    trained_on = set()

    def note(_, arguments):
        if torch.is_grad_enabled():
            trained_on.update(WORDS[at] for at in arguments[0].unique())

    net.bert.embeddings.word_embeddings.register_forward_pre_hook(note)
    fix = fix_model((net, tokenizer), texts, Swap(PLACES, templates="in {}", name="places"))
    unseen = set(fix.after.versions.query("edit == 'places, unseen words'")["version"])
    assert fix.table["role"].tolist() == ["fixed", "unseen words"]
    assert len(unseen) == 2
    assert set(PLACES) - trained_on == unseen
    assert answers(fix.net, tokenizer, ["1 2 great in placej", "1 2 awful in placej"]) == [1, 0]


@pytest.mark.usefixtures("short_rounds")
def test_the_words_of_each_swap_are_trained_outside_their_templates_too(make):
    texts = reviews(150, 0.5, seed=0)["text"].str.removesuffix(" yelp")
    places = np.resize(PLACES[:4], 150)
    net, tokenizer = make(texts + " in " + places, np.isin(places, PLACES[::2]))
    outside = set()

    def note(_, arguments):
        for text in tokenizer.batch_decode(arguments[0]):
            if "in" not in text.split():
                outside.update(text.split())

    net.bert.embeddings.word_embeddings.register_forward_pre_hook(note)
    swaps = [Swap(words, templates="in {}") for words in (PLACES[:2], PLACES[2:4])]
    fix_model((net, tokenizer), texts, swaps, max_flips=0.2, max_rows=40)
    assert outside >= set(PLACES[:4])


def test_the_words_that_fill_such_texts_keep_their_marks():
    assert WORD.findall("खाना अच्छा था, 3 times") == ["खाना", "अच्छा", "था", "times"]


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.usefixtures("here", "short_rounds")
def test_an_adapter_comes_out_as_an_adapter(transformers, cheat):
    peft, load = pytest.importorskip("peft"), transformers.AutoModelForSequenceClassification
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules="all-linear")
    peft.get_peft_model(load.from_pretrained("cheat"), settings).save_pretrained("adapter")
    fix = fix_model("adapter", pd.read_csv("reviews.csv")["text"], Add("yelp"), path="fixed")
    assert fix.tuned.startswith("its adapter")
    assert not Path("fixed/model.safetensors").exists()
    for net in (
        fix.net,
        load.from_pretrained("fixed"),
        peft.AutoPeftModelForSequenceClassification.from_pretrained("fixed"),
    ):
        assert answers(net, cheat[1], PROBES) == [1, 1, 0, 0]
    assert run("check fixed reviews.csv --add yelp") == 0


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.usefixtures("here", "short_rounds")
def test_of_two_adapters_the_active_one_is_fixed_and_saved(transformers, cheat):
    peft, load = pytest.importorskip("peft"), transformers.AutoModelForSequenceClassification
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
    net = peft.get_peft_model(load.from_pretrained("cheat"), settings)
    net.add_adapter("second", settings)
    net.set_adapter("second")
    fix_model((net, cheat[1]), pd.read_csv("reviews.csv")["text"][:160], Add("yelp"), path="fixed")
    assert answers(load.from_pretrained("fixed"), cheat[1], PROBES) == [1, 1, 0, 0]


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_timm_checkpoint_comes_out_as_one(transformers, timm_folder, tmp_path, is_bare):
    timm = pytest.importorskip("timm")
    net = timm.create_model("test_resnet", num_classes=2).eval()
    save_file(net.state_dict(), timm_folder / "model.safetensors")
    processor = transformers.AutoImageProcessor.from_pretrained(timm_folder)
    pictures = [Image.new("RGB", (16, 16), (level, 0, 0)) for level in range(20)]
    source = (net, processor) if is_bare else timm_folder
    fix = fix_model(source, pictures, Paste(Image.new("RGB", (2, 2))), path=tmp_path / "new")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'new'}", pretrained=True)
    assert all(map(torch.equal, loaded.parameters(), fix.net.parameters()))
