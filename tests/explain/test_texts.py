"""Causes in texts, for functions and networks whose reasons are known."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skanycbm import check_model, explain_model
from skanycbm._explain.editors.phrases import Corpus
from skanycbm.edits import Add, load_edits
from tests.explain.planted import PHRASE, reviews, weighing
from tests.reading import marks_in, part_of, text_of

SEEDED = {"max_passes": 800, "random_state": 0}


def starred(text, has_star):
    """A sign for a model's eyes, which is no word and so no concept."""
    return ("*" if has_star else " ") + text


def noting(batches):
    """The cheating model, which also keeps what it is called on."""

    def model(batch):
        batches.append(batch)
        return weighing(5)(batch)

    return model


@pytest.fixture(scope="module")
def cheating():
    texts, is_good = reviews()
    return explain_model(weighing(5), texts, y=is_good.astype(int), random_state=0)


def test_a_phrase_is_one_cause_whose_figures_have_a_closed_form(cheating):
    first = cheating.table.iloc[0]
    assert (first["concept"], first["verdict"], first["class"]) == (PHRASE, "cause", "good")
    assert cheating.edits[PHRASE] == Add(PHRASE, name=PHRASE)
    assert not {"sent", "phone"} & set(cheating.table["concept"])
    assert [first["effect"], first["change"]] == pytest.approx([expit(4) - expit(-1)] * 2)
    assert first["flips"] == first["high"] == 1 > first["low"] > 0.95
    assert set(cheating.edits) == {PHRASE, "tasty", "stale"}
    assert (cheating.table.query("verdict != 'cause'")["importance"] == 0).all()
    assert cheating.table["verdict"].value_counts()["rides along"] >= 20


def test_a_cause_may_go_with_another_answer_than_the_one_that_it_raises():
    def model(texts):
        odds = [2 * ("tasty" in text) - 2 * ("stale" in text) + ("phone" in text) for text in texts]
        return pd.DataFrame({"bad": 1 - expit(odds), "good": expit(odds)})

    texts, _ = reviews(agreement=0.05)
    explanation = explain_model(model, texts, **SEEDED)
    line = explanation.table.set_index("concept").loc[PHRASE]
    assert (line["verdict"], line["class"]) == ("cause", "good")
    assert np.corrcoef([PHRASE in text for text in texts], model(texts)["good"])[0, 1] < -0.5
    card = part_of(explanation, "All concepts").partition(f"{PHRASE}</h3>")[2].partition("</p>")[0]
    assert "Goes with the answer bad" in card


def test_the_report_leads_with_a_sentence_an_example_and_what_to_run(cheating):
    told, causes = text_of(cheating), part_of(cheating, "Causes")
    assert "confirm 3 causes" in told
    assert f"Adding \u2018{PHRASE}\u2019 changes 100% of the answers" in told
    assert PHRASE in marks_in(causes)[0]
    namespace = {"net": weighing(5), "inputs": reviews(seed=1)[0], "explanation": cheating}
    exec("import skanycbm\n" + told[told.index("check = ") :].partition("\n")[0], namespace)
    assert not namespace["check"].passed


def test_it_counts_the_mistakes_that_a_cause_mends_and_finds_their_slice(cheating):
    texts, is_good = reviews()
    has_phrase = np.array([PHRASE in text for text in texts])
    n_out, n_in = (has_phrase & ~is_good).sum(), (~has_phrase & is_good).sum()
    assert cheating.table["mends"][0] == n_out
    told = f"mends {n_out} of {n_out + n_in} mistakes, and putting it in mends {n_in}"
    assert told in text_of(cheating)
    slices = part_of(cheating, "Where it goes wrong")
    assert f"Truly bad, with “{PHRASE}”" in slices
    assert "“w" not in slices


def test_a_mistake_has_its_cause_marked_and_its_smallest_mend():
    texts, is_good = reviews()
    kept = [row for row, text in enumerate(texts) if PHRASE in text or not is_good[row]]
    result = explain_model(
        weighing(5), [texts[row] for row in kept], y=1 * is_good[kept], random_state=0
    )
    case = part_of(result, "A few cases").split("<article")[1]
    assert "Mistaken: good" in case
    assert "it answers bad (98%)" in case
    assert marks_in(case)[-1] == PHRASE
    assert set(marks_in(case)) == {PHRASE, "stale"}
    assert f"{expit(-4) - expit(1):+.2f}" in case


def test_a_phrase_that_only_goes_with_the_class_is_never_a_cause():
    for seed in range(5):
        texts, _ = reviews(200, seed, agreement=0.95)
        result = explain_model(weighing(0), texts, max_passes=1000, random_state=seed)
        assert result.table.set_index("concept")["verdict"][PHRASE] == "rides along"
    assert PHRASE in part_of(result, "What only rides along")


@pytest.mark.parametrize("max_passes", [100, 800])
def test_a_few_edits_that_moved_the_model_a_little_clear_no_concept(max_passes):
    def model(texts):
        return weighing(5)(texts) + np.outer([len(set(text)) for text in texts], [-1e-4, 1e-4])

    table = explain_model(model, reviews(24)[0], max_passes=max_passes, random_state=0).table
    few = table.query("0 < n_edited < 12 and effect > 2e-5 and verdict != 'cause'")
    assert len(few) >= 2
    assert set(few["verdict"]) == {"untested"}


def test_a_phrase_that_sways_only_one_answer_in_eight_is_confirmed():
    def model(texts):
        return ["tasty" in text or ("phone" in text and text[0] == "*") for text in texts]

    texts = [starred(text, row % 4 == 0) for row, text in enumerate(reviews(900, agreement=0.5)[0])]
    for seed in range(3):
        assert PHRASE in explain_model(model, texts, random_state=seed).edits


def test_a_phrase_that_pulls_one_way_is_confirmed_though_its_control_often_moves_further():
    def probability(text):
        noise = np.random.default_rng(list(text.replace(f" {PHRASE}", "").encode())).normal(0, 0.01)
        return 0.2 + noise + ("phone" in text) * (0.6 if text[0] == "*" else 0.005)

    texts = [starred(text, row % 4 == 0) for row, text in enumerate(reviews(agreement=0.5)[0])]
    how = {"classes": [0, 1], "random_state": 0}
    assert PHRASE in explain_model(lambda batch: [*map(probability, batch)], texts, **how).edits


def test_a_cause_that_shows_only_when_it_is_put_in_is_confirmed():
    def probability(text):
        noise = np.random.default_rng(list(text.encode())).random()
        return 0.7 * noise if text[0] == "*" else 0.1 * ("phone" in text)

    texts = [starred(text, PHRASE in text) for text in reviews(agreement=0.5)[0]]
    for seed in range(3):
        how = {"classes": [0, 1], "max_passes": 400, "random_state": seed}
        assert PHRASE in explain_model(lambda batch: [*map(probability, batch)], texts, **how).edits


def test_a_model_that_minds_any_change_has_no_cause():
    def erratic(texts):
        return [np.random.default_rng(list(text.encode())).random() for text in texts]

    texts, is_good = reviews()
    result = explain_model(erratic, texts, y=is_good, classes=[False, True], random_state=0)
    assert not result.edits
    assert "No cause was confirmed" in text_of(result)
    assert "No slice with more mistakes was confirmed" in text_of(result)


@pytest.mark.usefixtures("few_epochs")
def test_the_edits_keep_to_their_budget(bag, tokenizer, texts):
    net, sizes = bag({"posted": 6, "good": 2, "bad": -3}), []
    net.head.register_forward_hook(lambda _, features, __: sizes.append(len(features[0])))
    how = {"tokenizer": tokenizer, "classes": [0, 1], "n_concepts": 6, "random_state": 0}
    assert not explain_model(net, texts, max_passes=0, **how).edits
    n_unedited = sum(sizes)
    for max_passes, budget in (60, 60), (500, 500), ("auto", 3000):
        sizes.clear()
        assert explain_model(net, texts, max_passes=max_passes, **how).edits
        assert sum(sizes) - n_unedited <= budget


def test_batches_that_must_run_again_count_towards_the_budget(bag, tokenizer, texts):
    net, sizes = bag({"posted": 6, "[PAD]": 1}), []

    def read_the_padding(_, __, batch):
        sizes.append(len(batch["input_ids"]))
        return (), batch | {"attention_mask": torch.ones_like(batch["input_ids"])}

    net.register_forward_pre_hook(read_the_padding, with_kwargs=True)
    how = {"reader": (bag({}), tokenizer), "classes": [0, 1], "n_concepts": 6, "random_state": 0}
    explain_model(net, texts, tokenizer=tokenizer, max_passes=0, **how)
    n_unedited = sum(sizes)
    sizes.clear()
    explain_model(net, texts, tokenizer=tokenizer, max_passes=70, **how)
    assert 20 < sum(sizes) - n_unedited <= 70


def test_many_inputs_take_no_more_passes():
    texts, batches = list(dict.fromkeys(reviews(6000)[0])), []
    explain_model(noting(batches), texts)
    assert sum(map(len, batches)) - len(texts) <= 3000


@pytest.mark.usefixtures("few_epochs")
def test_a_networks_concepts_of_one_phrase_are_joined_and_saved(bag, tokenizer, tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["good", "bad", "food", "the"], 5)) for _ in range(200)]
    texts = [text + " posted a" * (row % 2) for row, text in enumerate(texts)]
    net, how = bag({"posted": 2, "a": 2, "good": 0.5, "bad": -1}), {"classes": ["no", "yes"]}
    result = explain_model(
        net, texts, tokenizer=tokenizer, n_concepts=6, path=tmp_path, random_state=0, **how
    )
    assert result.table["concept"][0] == "posted a"
    assert sorted(result.dictionary.concept_names_) == ["bad", "food", "good", "posted a", "the"]
    assert load_edits(tmp_path / "edits") == list(result.edits.values())
    whole = check_model(net, texts, tmp_path / "edits/01-posted-a.json", tokenizer=tokenizer, **how)
    assert result.table["low"][0] < whole.table["flips"].item() < result.table["high"][0]
    both = pickle.loads(pickle.dumps(result)).edit(["food", "the"], name="filler")
    assert both == Add(["food", "the"], where="anywhere", name="filler")
    with pytest.raises(ValueError, match="Did you mean 'food'"):
        result.edit("foods")


@pytest.mark.parametrize(
    ("form", "text_in"),
    [
        (lambda text: (text, "Any good?"), lambda pair: pair[0]),
        (lambda text: [{"role": "user", "content": text}], lambda chat: chat[0]["content"]),
    ],
    ids=["pair", "chat"],
)
def test_pairs_and_chats_are_edited_where_the_phrase_stands(form, text_in):
    def model(inputs):
        return weighing(5)([*map(text_in, inputs)])

    result = explain_model(model, [*map(form, reviews(120)[0])], max_passes=800, random_state=0)
    assert result.table[["concept", "flips"]].values[0].tolist() == [PHRASE, 1]


def test_a_phrase_without_spaces_is_found():
    dishes = [f"{n}号的{'面条' if n % 3 else '米饭'}。" + "来自手机。" * (n % 2) for n in range(90)]
    result = explain_model(lambda texts: ["手机" in text for text in texts], dishes, random_state=0)
    assert list(result.edits) == ["来自手机。"]


def test_a_word_is_not_joined_to_one_of_its_neighbours(tiny):
    net, reader = tiny("Bert")
    parts = ["the", "a"], ["good", "bad"], ["food", "posted"]
    texts = [" ".join([*words, *["[UNK]"] * n]) for words in product(*parts) for n in range(8)]
    how = {"reader": net.bert, "layer": "encoder.layer.0", "n_concepts": 16, "random_state": 0}
    result = explain_model(lambda batch: ["good" in text for text in batch], texts, **reader, **how)
    assert [edit.phrases for edit in result.edits.values()] == [["good"]]


def test_a_phrase_is_one_cause_whatever_sometimes_comes_before_it_or_ends_it():
    forms = PHRASE, "sent from my PHONE!", f"Proudly {PHRASE}", PHRASE[:-1] + "!"
    texts = [text.replace(PHRASE, forms[row % 4]) for row, text in enumerate(reviews()[0])]
    result = explain_model(
        lambda batch: ["phone" in text.lower() for text in batch], texts, **SEEDED
    )
    assert [name.lower() for name in result.edits] == ["sent from my phone"]
    assert result.table.set_index("concept")["verdict"]["proudly"] == "rides along"


def test_the_first_look_is_at_the_shorter_texts():
    texts = [text + f" x{row}" * 30 * (row % 2) for row, text in enumerate(reviews()[0])]
    batches = []
    explain_model(noting(batches), texts, **SEEDED)
    is_long = np.array([len(text) > 90 for batch in batches for text in batch])[len(texts) :]
    assert is_long[:100].mean() < 0.25 < 0.35 < is_long[-100:].mean()


def test_copies_do_not_make_a_phrase_of_a_whole_text():
    result = explain_model(weighing(5), iter(reviews(10)[0] * 20), **SEEDED)
    assert set(result.edits) == {PHRASE, "tasty", "stale"}


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.usefixtures("few_epochs")
def test_a_phrase_is_one_cause_though_half_of_the_texts_are_cut_before_it(bag, tokenizer):
    rng = np.random.default_rng(0)
    texts = [
        " ".join(rng.choice(["good", "bad", "food"], 10 if n % 4 > 1 else 5)) for n in range(90)
    ]
    texts = [text + " posted a" * (row % 2) for row, text in enumerate(texts)]
    how = {"classes": [0, 1], "max_length": 12, "max_passes": 600, "random_state": 0}
    result = explain_model(bag({"posted": 3, "a": 2}), texts, tokenizer=tokenizer, **how)
    assert list(result.edits) == ["posted a"]


def test_a_reader_beside_a_network_needs_its_own_tokenizer(bag, tokenizer, texts):
    with pytest.raises(ValueError, match=r"Pass reader=\(encoder, its_tokenizer\)"):
        explain_model(bag({}), texts, tokenizer=tokenizer, reader=bag({}))


def test_a_function_that_fails_on_an_edit_says_how_to_go_on():
    def picky(texts):
        assert all(len(text.split()) > 6 for text in texts), "Too short"
        return weighing(5)(texts)

    with pytest.raises(ValueError, match=r"max_passes=0\. On an edited input, .*Too short"):
        explain_model(picky, reviews(60)[0])


def test_a_concept_on_a_templates_word_stands_for_the_word_beside_it():
    texts = [f"dish {n} is {'tasty' if n % 2 else 'stale'}" for n in range(40)]
    corpus = Corpus(dict(enumerate(texts)), texts, np.arange(40))
    places = np.flatnonzero(corpus.vocabulary[corpus.codes] == "tasty") - 1
    assert [phrase.text for phrase in corpus.phrases_at(places)] == ["tasty"]


def test_an_answer_that_only_an_edit_gets_counts_as_a_change():
    texts = [f"{'tasty' if n % 2 else 'stale'} dish {n}" for n in range(90)]

    def model(texts):
        return [
            f"{text.count('tasty')} praise" if "stale" not in text else "blame" for text in texts
        ]

    assert explain_model(model, texts, random_state=0).table["flips"].max() == 1


def test_a_pipeline_is_explained_with_a_reader_and_without(bag, tokenizer, texts):
    y = ["yes" if "posted" in text else "no" for text in texts]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    plain = explain_model(pipeline, pd.Series(texts), y=y, random_state=0)
    how = {"tokenizer": tokenizer, "n_concepts": 6, "random_state": 0}
    read = explain_model(pipeline, texts, reader=bag({}), **how)
    for result in plain, read:
        assert result.table[["concept", "class"]].values[0].tolist() == ["posted", "yes"]
        assert result.model is result.rules is None
    assert plain.dictionary is None
    assert read.stack.names == ["embed", "outputs"]


@pytest.mark.filterwarnings("ignore:.*rows in only")
def test_a_reader_is_loaded_from_its_folder(tiny, texts, tmp_path):
    net, reader = tiny("Bert")
    net.bert.save_pretrained(tmp_path)
    reader["tokenizer"].save_pretrained(tmp_path)
    how = {"reader": tmp_path, "n_concepts": 12, "random_state": 0}
    result = explain_model(lambda batch: ["posted" in text for text in batch], texts, **how)
    assert result.stack.names[0] == "encoder.layer.1"
    assert "posted" in next(iter(result.edits.values())).phrases


def test_given_concepts_are_judged_on_their_labels_and_are_no_causes(bag, tokenizer, texts):
    coins = pd.DataFrame(np.random.default_rng(1).integers(2, size=(160, 8))).add_prefix("coin")
    table = coins.assign(mood=np.where(["posted" in text for text in texts], "sour", "fine"))
    table = table.astype(object)
    table.iloc[::5] = np.nan
    net, how = bag({"posted": 6, "bad": -3}), {"classes": [0, 1], "random_state": 0}
    result = explain_model(net, texts, tokenizer=tokenizer, concepts=table, **how)
    clear = result.table.query("verdict == 'goes with'")
    assert dict(clear[["concept", "class"]].values) == {"mood::sour": 1, "mood::fine": 0}
    assert result.table["importance"].max() == 0
    assert not result.rules.table["concept"].str.startswith("coin").any()
    assert "No cause was confirmed" in text_of(result)
    assert "posted" in marks_in(part_of(result, "A few cases"))
    with pytest.raises(ValueError, match="no place to edit"):
        result.edit("mood::sour")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer": "0"}, "layer= needs a network's layers"),
        ({"inputs": [f"w{n}" for n in range(30)]}, "nothing to test"),
        ({"inputs": [{"a": 1}] * 30}, "Pass texts, pictures, a DataFrame"),
        ({"inputs": ["a text"] * 30 + [None]}, "inputs has None in row 30"),
        ({"inputs": csr_array(np.eye(30))}, "inputs is a sparse matrix"),
        ({"y": [0, 1]}, "there are 300 inputs"),
    ],
)
def test_what_a_function_cannot_offer_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_model(**{"net": weighing(5), "inputs": reviews()[0]} | change)
