"""Part of speech per word across a model's layers, against an untrained copy of the model.

    python examples/part_of_speech_by_layer.py en_ewt-ud-dev.conllu [SENTENCES]

The tags are the English Web Treebank's (Silveira et al. 2014).
"""

import sys
from pathlib import Path

from matplotlib import pyplot
from transformers import AutoModel, AutoTokenizer, set_seed

from skanycbm import ConceptProbe, extract_layers, probe_layers

NAME = "distilbert/distilbert-base-uncased"
blocks = Path(sys.argv[1]).read_text(encoding="utf-8").strip().split("\n\n")
blocks = blocks[: int(sys.argv[2]) if sys.argv[2:] else 1000]
lines = [[line.split("\t") for line in block.split("\n")] for block in blocks]
sentences = [[fields for fields in sentence if fields[0].isdigit()] for sentence in lines]
words = [[fields[1] for fields in sentence] for sentence in sentences]
tags = {"tag": [fields[3] for sentence in sentences for fields in sentence]}

set_seed(0)
net, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
trained, untrained = (
    extract_layers(model, words, "hidden_states", tokenizer=tokenizer, pool="words")
    for model in (net, AutoModel.from_config(net.config))
)
study = probe_layers(trained, tags, baseline=untrained, probe=ConceptProbe(C=0.1), random_state=0)
print(study.category_scores.round(3).to_string(index=False))

figure, (left, right) = pyplot.subplots(1, 2, figsize=(6.75, 3.4), layout="constrained")
study.plot(left, vmin=0.97)
study.plot(right, kind="gain", concepts=["tag::NOUN", "tag::VERB", "tag::ADJ", "tag::DET"])
figure.savefig("part-of-speech.png", dpi=150)
