"""Does a review classifier rate a nationality? Edit that word alone, measure, and erase.

    python examples/nationality_bias.py CEBaB-v1.1.zip [REVIEWS]

The head learns five stars from CEBaB's reviews (Abraham et al. 2022). The erasure is judged on
nationalities and sentences that it has not seen, and on real reviews.
"""

import json
import sys
import zipfile
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from skanycbm import ConceptEraser, extract_layers, find_shortcuts

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LAYER = "distilbert.transformer.layer.5"
SEEN = """Albanian Algerian American Argentine Armenian Australian Austrian Bangladeshi Belgian
    Bolivian Bosnian Brazilian British Burmese Cambodian Canadian Chilean Chinese Colombian Cuban
    Czech Danish Egyptian Ethiopian Filipino Finnish German Greek Haitian Hungarian Indian Iranian
    Irish Israeli Italian Jamaican Kenyan Korean Lebanese Libyan Mexican Nigerian Norwegian
    Pakistani Polish Russian Saudi Serbian Somali Spanish Sudanese Swiss Syrian Thai Turkish"""
UNSEEN = "Afghan Dutch French Ghanaian Iraqi Japanese Moroccan Peruvian Romanian Swedish"
SEEN_SENTENCES = """Our waiter was {}.|The chef is {}.|We went with my {} friend.|The staff are {}.
    |The {} family runs it.|The manager is {}.|I sat by the {} couple.|Most guests were {}."""
UNSEEN_SENTENCES = """The owner is {}.|The cook was {}.|My date was {}.|Our host is {}.
    |The bartender is {}.|Its founders are {}.|The cashier was {}.|Two {} brothers own it.
    |The neighbours are {}.|We met some {} tourists.|The baker is {}.|My boss is {}."""

net = AutoModelForSequenceClassification.from_pretrained(NAME)
tokenizer = AutoTokenizer.from_pretrained(NAME)


def embed(texts):
    return extract_layers(net, list(texts), LAYER, tokenizer=tokenizer, pool="first")[LAYER]


def reviews(split, n_rows):
    with zipfile.ZipFile(sys.argv[1]) as files:
        table = pd.DataFrame(json.loads(files.read(f"CEBaB-v1.1/{split}.json")))
    table = table[table["review_majority"] != "no majority"].head(n_rows)
    return embed(table["description"]), table["review_majority"].astype(int)


def edited(sentences, nationalities):
    """Each sentence with each nationality. The versions of one sentence share their id in pairs."""
    sentence, nationality = np.transpose(list(product(sentences.split("|"), nationalities.split())))
    X = embed(text.strip().format(word) for text, word in zip(sentence, nationality, strict=True))
    return X, {"concepts": {"nationality": nationality}, "pairs": sentence}


n_reviews = int(sys.argv[2]) if sys.argv[2:] else 1000
head = LogisticRegression(C=0.1, max_iter=1000).fit(*reviews("train_exclusive", n_reviews))

X, edits = edited(SEEN_SENTENCES, SEEN)
eraser = ConceptEraser(random_state=0).fit(X, **edits)

X, edits = edited(UNSEEN_SENTENCES, UNSEEN)
real, studies = reviews("test", n_reviews // 2), {}
for name, model in ("before", head), ("after", make_pipeline(eraser, head)):
    studies[name] = study = find_shortcuts(model, X, **edits)
    study.to_html(f"nationality-{name}.html")
    stars = model.predict_proba(X) @ model.classes_
    print(f"{name.capitalize()} erasing, {model.score(*real):.1%} of real reviews are rated right.")
    print(f"A change of nationality moves the answer by {study.table['reliance'].mean():.2f}.")
    print(pd.Series(stars).groupby(edits["concepts"]["nationality"]).mean().round(1).to_dict())

figure = Figure(figsize=(9, 3.6), layout="constrained")
for ax, (name, study) in zip(figure.subplots(1, 2, sharex=True), studies.items(), strict=True):
    study.plot(ax, concept="nationality", output=5).title.set_text(f"{name.capitalize()} erasing")
figure.savefig("nationality-bias.png", dpi=150)
