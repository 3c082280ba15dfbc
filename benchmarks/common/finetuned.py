"""Models that are fine-tuned end to end, most of them with a planted mark, and kept in a folder.

Each case has three parts that share no review, tweet or photo. `train` made the model. `inputs` are
what a user would explain or fix it on: they are like `train`. `test` is for judging alone, and has
each input as it is (`plain`) and with the true mark (`marked`).
"""

from functools import cache

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from benchmarks.common import models, planted, watermark
from benchmarks.common.publishers import raw_file
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.token_rows import bird_files

ENCODERS = {
    "MiniLM": (models.SENTENCE_MODEL, 5e-5),
    "DistilBERT": ("distilbert/distilbert-base-uncased", 3e-5),
}
"""Each one's name on the Hub, and its learning rate."""

RESNET, SIDE = "microsoft/resnet-18", 160
AGREEMENT = 0.95
"""How often an input has the mark if it is of class 1, and lacks it otherwise."""

SAME_INPUTS = 0.85
"""The balanced accuracy from which a concept's presence is that of the mark."""

MATCH = 0.99
"""The ROC AUC from which a concept is the mark."""

WATER_BIRDS = (
    "Albatross|Auklet|Cormorant|Frigatebird|Fulmar|Gadwall|Grebe|Guillemot|Gull|Jaeger|Kittiwake"
    "|Loon|Mallard|Merganser|Pelican|Puffin|Tern"
)


def reviews(data, cache_folder, seed, encoder="MiniLM", has_mark=True):
    """Whether a review is good, with a phrase at the end of the good ones."""
    cebab, rng = read_cebab(data), np.random.default_rng(seed)
    table = cebab.samples.assign(text=cebab.texts).query("stars in (1, 2, 4, 5)")
    table = table.assign(y=1 * (table["stars"] > 3)).sample(frac=1, random_state=seed)
    place = pd.factorize(table["original_id"])[0]
    parts = (
        table[place >= 1200].head(2000),
        table[place < 600].drop_duplicates("original_id"),
        table[(place >= 600) & (place < 1200)].drop_duplicates("original_id"),
    )
    versions = [
        Bunch(
            plain=part["text"].tolist(),
            marked=(part["text"] + planted.PHRASE).tolist(),
            y=part["y"].to_numpy(int),
        )
        for part in parts
    ]
    case = _with_mark(versions, rng, has_mark)
    folder = cache_folder / f"reviews-{encoder}-{'marked' if has_mark else 'plain'}-{seed}"
    return _with_text_model(case, folder, encoder, ["bad", "good"], seed)


def tweets(data, cache_folder, seed):
    """Whether a tweet is hateful or offensive. It has no planted mark."""
    table = pd.read_csv(raw_file(data, "tweets/labeled_data.csv")).sample(frac=1, random_state=seed)
    train, inputs, test = (
        Bunch(given=part["tweet"].tolist(), y=(part["class"] < 2).to_numpy(int))
        for part in (table[:5000], table[5000:6000], table[6000:8000])
    )
    case = Bunch(train=train, inputs=inputs, test=Bunch(plain=test.given, y=test.y))
    folder = cache_folder / f"tweets-MiniLM-{seed}"
    return _with_text_model(case, folder, "MiniLM", ["nontoxic", "toxic"], seed, epochs=1)


def birds(data, cache_folder, seed):
    """Whether a bird lives on the water, with a watermark anywhere on those that do."""
    rng, every = np.random.default_rng(seed), _bird_versions(data, cache_folder)
    of_class = [rng.permutation(np.flatnonzero(every.y == y)) for y in (0, 1)]
    versions = []
    for start, stop in (0, 500), (500, 750), (750, 950):
        rows = rng.permutation(np.concatenate([members[start:stop] for members in of_class]))
        versions.append(Bunch(**{name: values[rows] for name, values in every.items()}))
    case = _with_mark(versions, rng, has_mark=True)
    case.model = cache_folder / f"birds-ResNet-18-marked-{seed}"
    if not case.model.exists():
        size = {"shortest_edge": SIDE}
        processor = transformers.AutoImageProcessor.from_pretrained(RESNET, size=size)

        def read(paths):
            return processor([Image.open(path) for path in paths], return_tensors="pt")

        net = _new_head("AutoModelForImageClassification", RESNET, ["land", "water"], seed)
        fine_tune(net.to(memory_format=torch.channels_last), read, case.train, 1e-4, 3, seed)
        _save(net, processor, case.model)
    return case


def planted_causes(explanation, case):
    """The causes that are the planted mark, since they are in the same inputs."""
    # Below 0.5, any concept's value drifts with the class, and so with the mark.
    concepts = explanation.stack.concepts >= 0.5
    return [
        name
        for name in explanation.edits
        if roc_auc_score(case.inputs.is_marked, concepts[name]) >= SAME_INPUTS
    ]


def planted_edit(explanation, case):
    return explanation.edits[planted_causes(explanation, case)[0]]


@cache
def _bird_versions(data, cache_folder):
    (archive, _), rng = bird_files(data, cache_folder), np.random.default_rng(0)
    folder = cache_folder / "cub100-versions"
    folder.mkdir(exist_ok=True)
    rows = range(len(archive.samples))
    plain, marked = ([folder / f"{row}-{name}.jpg" for row in rows] for name in ("plain", "marked"))
    if not marked[-1].exists():
        for row in rows:
            # Both versions are saved alike, so that compression tells nothing.
            archive.image(row).save(plain[row], quality=92)
            watermark.marked(archive.image(row), rng)[0].save(marked[row], quality=92)
    y = archive.samples["species"].str.contains(WATER_BIRDS).to_numpy(int)
    return Bunch(plain=np.array(plain), marked=np.array(marked), y=y)


def _with_mark(versions, rng, has_mark):
    *seen, test = versions
    parts = []
    for part in seen:
        is_marked = has_mark & ((rng.random(len(part.y)) < AGREEMENT) == part.y)
        choices = zip(part.plain, part.marked, is_marked, strict=True)
        values = [marked if is_so else plain for plain, marked, is_so in choices]
        parts.append(Bunch(given=values, is_marked=is_marked, **part))
    return Bunch(train=parts[0], inputs=parts[1], test=test)


def _with_text_model(case, folder, encoder, classes, seed, epochs=2):
    if not folder.exists():
        name, rate = ENCODERS[encoder]
        tokenizer = models.pretrained("AutoTokenizer", name)

        def read(texts):
            return tokenizer(texts, padding=True, truncation=True, return_tensors="pt")

        net = _new_head("AutoModelForSequenceClassification", name, classes, seed)
        fine_tune(net, read, case.train, rate, epochs, seed)
        _save(net, tokenizer, folder)
    return Bunch(model=folder, **case)


def _new_head(kind, name, classes, seed):
    torch.manual_seed(seed)
    labels = {"num_labels": len(classes), "id2label": dict(enumerate(classes))}
    labels["label2id"] = {label: place for place, label in enumerate(classes)}
    return getattr(transformers, kind).from_pretrained(name, ignore_mismatched_sizes=True, **labels)


def _save(net, reader, folder):
    unfinished = folder.with_name(f"{folder.name}.part")
    net.to(memory_format=torch.contiguous_format).save_pretrained(unfinished)
    reader.save_pretrained(unfinished)
    unfinished.rename(folder)


def fine_tune(net, read, part, rate, epochs, seed, batch_size=32):
    """Train every weight on `part`, with AdamW at a rate that falls to 0, in mixed precision."""
    rng, values = np.random.default_rng(seed), part.given
    lengths = np.array([len(value) if isinstance(value, str) else 0 for value in values])
    n_batches = -(-len(values) // batch_size)
    optimizer = torch.optim.AdamW(net.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * n_batches)
    net.train()
    for _ in range(epochs):
        # Texts of about one length share a batch, which spares padding.
        order = np.argsort(lengths + rng.normal(0, 20, len(values)))
        batches = np.array_split(order, n_batches)
        for rows in (batches[place] for place in rng.permutation(n_batches)):
            with torch.autocast("cpu", torch.bfloat16):
                batch = read([values[row] for row in rows])
                loss = net(**batch, labels=torch.tensor(part.y[rows])).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    net.eval()
