"""What a word is."""

import numpy as np
import pytest

from skanycbm._data.inputs.texts import word_spans, words_at, words_in


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't stop, 'twas 3.5!", ["Don't", "stop", "twas", "3", "5"]),
        ("cafe\u0301 — «très» bon 👍🏽 5€", ["cafe\u0301", "très", "bon", "👍🏽", "5"]),
        ("खाना अच्छा।", ["खाना", "अच्छा"]),
        ("جيد، طعام؟\u200f", ["جيد", "طعام"]),
        ("می\u200cروم", ["می\u200cروم"]),
        ("ጥሩ። 맛있는 음식", ["ጥሩ", "맛있는", "음식"]),
        ("👍今天的饺子好吃。ok", ["👍", "今天", "的", "饺子", "好吃", "ok"]),
        ("ラーメンはとてもおいしい", ["ラーメン", "は", "とても", "おいしい"]),
        ("อาหารอร่อย", ["อาหาร", "อร่อย"]),
        ("饺子\ud83d", ["饺子"]),
        (" ... ", []),
    ],
    ids=range(11),
)
def test_words_are_found_in_any_script(text, expected):
    assert [text[start:end] for start, end in word_spans(text)] == words_in(text) == expected


@pytest.mark.parametrize(
    ("text", "pieces", "expected"),
    [
        ("a soupy, b", [[1, 4], [4, 7], [7, 8]], [[2, 7], [2, 7], [7, 8]]),
        ("今天的饺子", [[0, 1], [1, 3], [4, 5]], [[0, 2], [0, 3], [3, 5]]),
        ("?!", [[0, 1]], [[0, 1]]),
    ],
)
def test_a_piece_is_widened_to_the_words_that_it_touches(text, pieces, expected):
    assert words_at(text, np.array(pieces)).tolist() == expected


def test_words_far_into_a_long_text_keep_their_places():
    text = "cold soup " * 1000
    pieces = np.array([[-1, -1], [5001, 5003], [5007, 5009]])
    assert words_at(text, pieces).tolist() == [[-1, -1], [5000, 5004], [5005, 5009]]
