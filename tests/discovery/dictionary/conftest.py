"""Token rows and patch rows with known concepts, from no trained model."""

import re

import numpy as np
import pytest
from sklearn.utils import Bunch

from skanycbm import ConceptDictionary
from skanycbm._data.files.contents import Contents, Tokens
from skanycbm._data.stack import stack_of

TOPICS = [["soup", "bread"], ["waiter"], ["<b>loud</b>"], ["$x$"], ["."]]


@pytest.fixture(scope="session")
def token_stack():
    """Builds a stack from texts, and a function that embeds each text's list of pieces."""

    def build(texts, embed, pattern=r"\S+"):
        rows, places, codes = [], [], {}
        for sample, text in enumerate(texts):
            matches = list(re.finditer(pattern, text))
            pieces = ["[CLS]", *(match.group() for match in matches)]
            spans = [(1, -1, -1), *((0, *match.span()) for match in matches)]
            rows.append(embed(pieces))
            places += [
                (sample, position, codes.setdefault(piece, len(codes)), *span)
                for position, (piece, span) in enumerate(zip(pieces, spans, strict=True))
            ]
        tokens = Tokens(np.array(places, np.int32), list(codes), len(texts))
        return stack_of(Contents({"block": np.vstack(rows).astype(np.float32)}, tokens=tokens))

    return build


@pytest.fixture(scope="session")
def words(token_stack):
    """Each topic's words share a direction. The special token is far larger than any."""
    rng = np.random.default_rng(0)
    topic_of = {word: topic for topic, words in enumerate(TOPICS) for word in words}
    has = rng.random((240, len(TOPICS) - 1)) < 0.4
    texts = [
        " ".join([*rng.permutation([rng.choice(TOPICS[t]) for t in np.flatnonzero(present)]), "."])
        for present in has
    ]

    def embed(pieces):
        rows = np.eye(12)[[topic_of.get(piece, 11) for piece in pieces]]
        rows[0] *= 50
        return 3 + rows + rng.normal(0, 0.03, rows.shape)

    stack = token_stack(texts, embed)
    dictionary = ConceptDictionary(len(TOPICS), random_state=0).fit(stack)
    return Bunch(texts=texts, has=has, stack=stack, dictionary=dictionary)
