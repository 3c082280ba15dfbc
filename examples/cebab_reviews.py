"""From raw restaurant reviews to a probing study and a corrected prediction.

    python examples/cebab_reviews.py CEBaB-v1.1.zip

The reviews and their labels are CEBaB's (Abraham et al. 2022, github.com/CEBaBing/CEBaB). The
example needs `transformers`, downloads a DistilBERT sentiment model, and takes a few minutes.
"""

import argparse
import json
import zipfile

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from skanycbm import AnyCBMClassifier, LayerStack, extract_layers, probe_layers

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ASPECTS = ["food", "service", "ambiance", "noise"]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("archive", help="CEBaB-v1.1.zip")
parser.add_argument("--rows", type=int, default=1400, help="training reviews to use")
options = parser.parse_args()

# 1. Text and concepts. This split holds one version of each review, so its rows are unrelated.
with zipfile.ZipFile(options.archive) as files:
    train, test = (
        pd.DataFrame(json.loads(files.read(f"CEBaB-v1.1/{split}.json"))).head(n_rows)
        for split, n_rows in [("train_exclusive", options.rows), ("test", options.rows // 4)]
    )


def concepts_of(reviews):
    table = reviews[[f"{aspect}_aspect_majority" for aspect in ASPECTS]].set_axis(ASPECTS, axis=1)
    return table.mask(table.isin(["", "no majority"]))


# 2. Cache the first token of every block, for the model and for an untrained copy of it.
tokenizer = AutoTokenizer.from_pretrained(NAME)
network = AutoModelForSequenceClassification.from_pretrained(NAME)
torch.manual_seed(0)
untrained = AutoModelForSequenceClassification.from_config(network.config)


def embed(module, reviews):
    texts = reviews["description"].to_list()
    batches = (
        tokenizer(texts[start : start + 16], padding=True, truncation=True, return_tensors="pt")
        for start in range(0, len(texts), 16)
    )
    return extract_layers(module, batches, "distilbert.transformer.layer.*", pool="first")


stack = LayerStack(embed(network, train), concepts=concepts_of(train))

# 3. Which layers tell praise from complaint, beyond what an untrained network does?
polarity = pd.DataFrame(
    {name: column.map({"Positive": 1, "Negative": 0}) for name, column in stack.concepts.items()}
)
study = probe_layers(stack, polarity, baseline=embed(untrained, train), random_state=0)
study.to_html("cebab_probing.html")
print(f"{study}\nWrote cebab_probing.html\n")

# 4. A concept bottleneck in front of the model's own head.
head = torch.nn.Sequential(network.pre_classifier, torch.nn.ReLU(), network.classifier)
model = AnyCBMClassifier(head, classes=["negative", "positive"], random_state=0).fit(stack)

# 5. Give it the true aspects of new reviews, and show the one that changes most.
new, truth = embed(network, test), concepts_of(test)
before = model.intervene_proba(new, {}, residual="keep")[:, 1]
after = model.intervene_proba(new, ASPECTS, truth, residual="keep")[:, 1]
row = np.abs(after - before).argmax()
read = model.explain(new[[row]]).set_index("concept_group")["value"]
print(f"Review ({test['review_majority'][row]} stars): {test['description'][row]}")
print(pd.DataFrame({"model read": read, "corrected to": truth.iloc[row].fillna("-")}))
print(f"P(positive): {before[row]:.2f} from the black box, {after[row]:.2f} after the correction")
