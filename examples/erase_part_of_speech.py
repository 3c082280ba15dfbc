"""Does a masked language model use part of speech? Erase it in the running model, and see.

    python examples/erase_part_of_speech.py en_ewt-ud-dev.conllu [SENTENCES]

The tags are the English Web Treebank's (Silveira et al. 2014). The control erases as many random
directions, by way of shuffled tags.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from skanycbm import ConceptEraser, extract_layers

NAME, LAYER = "distilbert/distilbert-base-uncased", "distilbert.transformer.layer.3"
blocks = Path(sys.argv[1]).read_text(encoding="utf-8").strip().split("\n\n")
blocks = blocks[: int(sys.argv[2]) if sys.argv[2:] else 600]
lines = [[line.split("\t") for line in block.split("\n")] for block in blocks]
sentences = [[fields for fields in sentence if fields[0].isdigit()] for sentence in lines]
words = [[fields[1] for fields in sentence] for sentence in sentences]
n_seen = len(words) * 5 // 6
tags = [fields[3] for sentence in sentences[:n_seen] for fields in sentence]

net, tokenizer = AutoModelForMaskedLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
stack = extract_layers(net, words[:n_seen], LAYER, tokenizer=tokenizer, pool="words")

# New sentences, with 15% of their tokens masked.
batch = tokenizer(words[n_seen:], is_split_into_words=True, padding=True, return_tensors="pt")
ids, draws = batch["input_ids"], torch.Generator().manual_seed(0)
special = torch.isin(ids, torch.tensor(tokenizer.all_special_ids))
hidden = (torch.rand(ids.shape, generator=draws) < 0.15) & ~special
inputs = {
    "input_ids": ids.masked_fill(hidden, tokenizer.mask_token_id),
    "attention_mask": batch["attention_mask"],
    "labels": ids.masked_fill(~hidden, -100),
}

with torch.no_grad():
    losses = {"nothing": net(**inputs).loss.item()}
    shuffled = np.random.default_rng(0).permutation(tags)
    for name, concept in ("random directions", shuffled), ("part of speech", tags):
        eraser = ConceptEraser(keep_task=False).fit(stack, concepts={"tag": concept})
        with eraser.attach(net):
            losses[name] = net(**inputs).loss.item()
for name, loss in losses.items():
    print(f"Loss with {name} erased: {loss:.2f}")
