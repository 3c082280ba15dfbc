"""Names: where they come from, when they are withheld, and the user's own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skanycbm import ConceptDictionary
from skanycbm._numerics.stats.folded import correlations


def word_sets(dictionary):
    return {frozenset(name.split(", ")) for name in dictionary.concept_names_}


def test_token_concepts_are_named_by_their_own_words(words):
    named = words.dictionary.name(words.stack)
    assert {frozenset({"soup", "bread"}), frozenset({"waiter"})} <= word_sets(named)
    np.testing.assert_allclose(named.name_scores_, 1)
    assert words.dictionary.concept_names_[0] == "concept0"
    assert clone(named).fit(words.stack).concept_names_[0] == "concept0"


def test_with_texts_a_piece_is_named_by_its_whole_word(token_stack):
    rng, pieces = np.random.default_rng(0), ["[CLS]", "Ye", "lp", "no"]
    texts = list(rng.choice(["Yelp no", "no", "no no"], 100))
    stack = token_stack(texts, lambda split: np.eye(4)[[*map(pieces.index, split)]], r"\w\w")
    dictionary = ConceptDictionary(3, random_state=0).fit(stack)
    assert set(dictionary.name(stack).concept_names_) == {"ye", "lp", "no"}
    assert set(dictionary.name(stack, texts=texts).concept_names_) == {"yelp", "yelp (2)", "no"}


def test_pooled_rows_are_named_by_the_words_of_their_texts():
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=300)
    texts = [f"The {['soup', 'bill', 'x'][kind]}, {rng.choice(['hm', 'oh'])}." for kind in kinds]
    texts = [text.replace("x", f"w{row}") for row, text in enumerate(texts)]
    X = np.eye(5)[kinds] + rng.normal(0, 0.05, (300, 5))
    named = ConceptDictionary(3, random_state=0).fit(X).name(X, texts=texts)
    assert {name.rstrip("012") for name in named.concept_names_} == {"soup", "bill", "concept"}


def test_candidates_name_their_concepts_even_with_blanks_and_levels(squares):
    dictionary = ConceptDictionary(3, random_state=0).fit(squares.stack)
    colour = np.where(squares.has[:, 1], "blue", "other")
    table = pd.DataFrame({"red": squares.has[:, 0] * 1.0, "colour": colour, "flat": 1})
    table.loc[::4, "red"] = np.nan
    named = dictionary.name(squares.stack, table)
    assert {"red", "colour::blue"} < set(named.concept_names_)
    np.testing.assert_array_equal(named.label(squares.stack)["red"] >= 0.5, squares.has[:, 0])


def test_correlations_are_those_of_pandas():
    rng = np.random.default_rng(0)
    values, labels = rng.random((50, 3)), rng.random((50, 4))
    labels[rng.random(labels.shape) < 0.3] = np.nan
    expected = pd.DataFrame(np.hstack([values, labels])).corr().to_numpy()[:3, 3:]
    np.testing.assert_allclose(correlations(values, labels), expected)


@pytest.mark.parametrize("n_samples", [60, 600])
def test_unrelated_candidates_and_words_name_almost_nothing(n_samples):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 30))
    dictionary = ConceptDictionary(20, random_state=0).fit(X)
    scores = []
    for _ in range(5):
        texts = [" ".join(f"w{number}" for number in rng.zipf(1.5, 8)) for _ in X]
        scores += [dictionary.name(X, rng.random((n_samples, 200))).name_scores_]
        scores += [dictionary.name(X, texts=texts).name_scores_]
    assert np.isfinite(scores).mean() <= 0.05


def test_a_sure_but_weak_link_gives_no_name():
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=8000)
    X = np.eye(2)[kinds]
    weak = {"weak": rng.random(8000) < 0.45 + 0.1 * kinds}
    assert np.isnan(ConceptDictionary(2).fit(X).name(X, weak).name_scores_).all()


def test_renamed_and_dropped_copies_keep_their_values_and_the_users_names(words):
    before = words.dictionary.label(words.stack)
    changed = words.dictionary.rename({"concept1": "waiter"}).drop(["concept0"])
    np.testing.assert_allclose(changed.label(words.stack), before.iloc[:, 1:], atol=1e-5)
    named = changed.name(words.stack)
    assert named.concept_names_[0] == "waiter"
    assert np.isnan(named.name_scores_[0])
    assert len(set(named.concept_names_)) == len(named.stability_) == 4
    unrelated = named.name(words.stack, {"flat": np.ones(240)})
    assert list(unrelated.concept_names_) == ["waiter", "concept2", "concept3", "concept4"]
    assert list(words.dictionary.label(words.stack)) == list(before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d, w: d.rename({"concept9": "a"}), "mapping has 'concept9', which is no concept"),
        (lambda d, w: d.rename({"concept0": "concept1"}), "another concept's name"),
        (lambda d, w: d.rename({"concept0": "a", "concept1": "a"}), "another concept's name"),
        (lambda d, w: d.rename({"concept0": " "}), "non-empty string"),
        (lambda d, w: d.rename(["a"]), "is no dict"),
        (lambda d, w: d.drop("soup"), "names has 'soup'"),
        (lambda d, w: d.drop(d.concept_names_), "Keep at least one"),
        (lambda d, w: d.name(w.stack["block"]), "nothing to choose from"),
        (lambda d, w: d.name(w.stack, w.has, texts=w.texts), "both given"),
        (lambda d, w: d.name(w.stack, w.has[:9]), "candidates has 9 entries, but X has"),
        (lambda d, w: d.name(w.stack, w.has * np.nan), "blank in every row"),
        (lambda d, w: d.name(w.stack, texts=w.texts[1:]), "texts has 239 entries"),
        (lambda d, w: d.name(w.stack, texts=w.texts[::-1]), "not those that X was extracted from"),
    ],
)
def test_mistakes_are_named(words, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(words.dictionary, words)


def test_an_unfitted_dictionary_cannot_be_renamed():
    with pytest.raises(NotFittedError):
        ConceptDictionary().drop("concept0")


UNSPACED = {
    "Japanese": (["ラーメン", "カレー", "パスタ"], ["とても", "すこし"], ["おいしい", "まずい"]),
    "Chinese": (["米饭", "面条", "饺子"], ["今天", "明天"], ["好吃", "难吃"]),
    "Thai": (["อาหาร", "กาแฟ", "ขนม"], ["วันนี้", "ที่นี่"], ["อร่อย", "แพง"]),
}


@pytest.mark.parametrize("parts", UNSPACED.values(), ids=UNSPACED)
def test_concepts_of_unspaced_text_are_named_by_whole_words(token_stack, parts):
    rng, vocabulary = np.random.default_rng(0), [word for part in parts for word in part]
    texts = ["".join(map(rng.choice, parts)) for _ in range(120)]
    pieces = ["[CLS]", *vocabulary]
    stack = token_stack(
        texts, lambda split: np.eye(8)[[*map(pieces.index, split)]], "|".join(vocabulary)
    )
    named = ConceptDictionary(7, random_state=0).fit(stack).name(stack, texts=texts)
    assert set(named.concept_names_) == set(vocabulary)


def test_pooled_rows_of_unspaced_text_are_named_by_whole_words():
    dishes, kinds = ["米饭", "面条", "饺子"], np.arange(90) % 3
    texts, X = [f"今天的{dishes[kind]}很好" for kind in kinds], np.eye(3)[kinds]
    named = ConceptDictionary(3, random_state=0).fit(X).name(X, texts=texts)
    assert set(named.concept_names_) == set(dishes)
