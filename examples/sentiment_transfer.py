"""Does a probe for sentiment hold from restaurant reviews to film reviews and their rewrites?

    python examples/sentiment_transfer.py CEBaB-v1.1.zip dev_paired.tsv [ROWS]

The data are those of Abraham et al. (2022) and of Kaushik, Hovy and Lipton (2020).
"""

import sys
import zipfile

import pandas as pd
from matplotlib import pyplot
from transformers import AutoModel, AutoTokenizer

from skanycbm import extract_layers, probe_transfer

NAME, n_rows = "distilbert/distilbert-base-uncased", int(sys.argv[3]) if sys.argv[3:] else 490
with zipfile.ZipFile(sys.argv[1]) as archive:
    meals = pd.read_json(archive.open("CEBaB-v1.1/train_exclusive.json"))
meals = meals[meals["review_majority"].isin(["1", "2", "4", "5"])].head(n_rows)
films = pd.read_csv(sys.argv[2], sep="\t").head(n_rows)
texts = [*meals["description"], *films["Text"]]
positive = [*meals["review_majority"].isin(["4", "5"]), *(films["Sentiment"] == "Positive")]
domains = ["restaurants"] * len(meals) + ["films", "rewrites"] * (len(films) // 2)
groups = [*(f"meal {row}" for row in meals.index), *films["batch_id"]]  # A pair stays together.

net, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
stack = extract_layers(net, texts, "hidden_states", tokenizer=tokenizer, max_length=128)
study = probe_transfer(
    stack, {"positive": positive}, domains=domains, groups=groups, random_state=0
)
print(study)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(6.75, 3), layout="constrained")
study.plot(left)
study.plot(right, kind="lines", sources=["restaurants", "films"])
figure.savefig("sentiment-transfer.png", dpi=150)
