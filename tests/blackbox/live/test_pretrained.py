"""Token rows and edits on published models."""

import re

import numpy as np
import torch

from skanycbm import AnyCBMRegressor, extract_layers


def test_distilgpt2_generates_the_same_with_and_without_its_cache(pretrained, linear):
    net, tokenizer = pretrained("distilbert/distilgpt2", "AutoModelForCausalLM")
    texts = [
        f"The {thing} was {word}." for word in ("great", "awful") for thing in ("food", "film")
    ]
    concepts = {"good": [1, 1, 0, 0]}
    stack = extract_layers(
        net, texts, "transformer.h.3", tokenizer=tokenizer, pool="tokens", concepts=concepts
    )
    model = AnyCBMRegressor(C=1.0, **linear).fit(stack[stack.tokens["position"] > 1])
    prompt = dict(tokenizer("I thought it", return_tensors="pt"), max_new_tokens=6, do_sample=False)
    # Four texts show little of the concept, so its moves are short.
    with model.attach(net, {"good": 0}, strength=20):
        cached, uncached = (net.generate(**prompt, use_cache=flag) for flag in (True, False))
    assert torch.equal(cached, uncached)
    assert not torch.equal(cached, net.generate(**prompt))


def test_the_treebanks_words_equal_a_direct_forward_pass(pretrained, data_folder):
    net, tokenizer = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    conllu = (data_folder / "raw/ud-english-ewt/en_ewt-ud-dev.conllu").read_text(encoding="utf-8")
    blocks = conllu.split("\n\n")[:20]
    sentences = [re.findall(r"^\d+\t([^\t]+)", block, re.MULTILINE) for block in blocks]
    stack = extract_layers(net, sentences, "hidden_states.3", tokenizer=tokenizer, pool="words")
    expected = []
    for words in sentences:
        batch = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        pieces = net(**batch, output_hidden_states=True).hidden_states[3][0].detach().numpy()
        expected += [
            pieces[np.array(batch.word_ids()) == w].mean(axis=0) for w in range(len(words))
        ]
    assert stack.tokens["text"].tolist() == [word for words in sentences for word in words]
    np.testing.assert_allclose(stack["hidden_states.3"], expected, atol=1e-4)
