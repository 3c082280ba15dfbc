"""What `fix_model` does to real models, beside an eraser, a new head and training with labels.

Run as ``python -m benchmarks.editing.fixes DATA --cache FOLDER``. Every finished row is kept in the
cache. Each method is judged on inputs that it never saw, and on the true mark. The baselines get
the true edit, and those that need labels get them. P-ClArC runs if ``detoxai`` is installed.
``passes`` is a fix's CPU time, checks included, over that of one bare pass over both versions.
"""

import importlib.util
import json
import time
import warnings
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch, gen_batches

from benchmarks.common import command, finetuned, models, planted, report, watermark
from benchmarks.common.classifier import Classifier
from benchmarks.common.kept import kept
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.token_rows import bird_files
from skanycbm import ConceptEraser, explain_model, fix_model
from skanycbm.edits import Add, Paste, Swap, load_edits

COUNTRIES = (  # noqa: SIM905
    "Afghanistan, Algeria, Argentina, Australia, Bangladesh, Brazil, Canada, Chile, China, "
    "Colombia, Cuba, Denmark, Egypt, Ethiopia, France, Germany, Ghana, Greece, Haiti, India, "
    "Indonesia, Iran, Iraq, Ireland, Israel, Italy, Japan, Kenya, Libya, Mexico, Morocco, Nepal, "
    "Nigeria, North Korea, Norway, Pakistan, Peru, Poland, Portugal, Russia, Somalia, Spain, "
    "Sudan, Sweden, Switzerland, Syria, Thailand, Turkey, Ukraine, Venezuela, Vietnam, Yemen"
).split(", ")
TEMPLATES = [
    *("The owner is from {}.", "This was filmed in {}.", "We had just come back from {}."),
    *("The recipes come from {}.", "My friend lives in {}.", "It reminded me of {}."),
]
UNSEEN_SENTENCES = [
    *("The story is set in {}.", "She was born in {}.", "They sell goods made in {}."),
    *("A documentary about {}.", "Next week he flies to {}.", "{} is where the director grew up."),
]
ERASER, HEAD, CLARC, LABELLED = "eraser", "new head (DFR)", "P-ClArC", "tuned with labels"
BASELINES = ERASER, HEAD, LABELLED


class Network(Classifier):
    """Keeps the rows that its last layer gets."""

    def __init__(self, source, net=None):
        super().__init__(source, net)
        self.head = [part for part in self.net.modules() if isinstance(part, torch.nn.Linear)][-1]
        self.rows = cache(self._rows)

    def _rows(self, values):
        order, parts = np.argsort([len(str(value)) for value in values]), []
        hook = self.head.register_forward_pre_hook(lambda _, arguments: parts.append(arguments[0]))
        with torch.no_grad(), hook:
            for batch in gen_batches(len(values), 8 if self.reads_pictures else 32):
                self.net(**self.read([values[at] for at in order[batch]]))
        return torch.cat(parts).numpy()[np.argsort(order)]

    def logits(self, values, change=np.asarray):
        rows = torch.as_tensor(change(self.rows(tuple(values)))).float()
        return self.head(rows).detach().numpy()


class Task:
    """`case` has a `model`, the `given` inputs and any `y`, and two versions of each in `pairs`."""

    def __init__(self, case, edit, judge, seed):
        self.case, self.edit, self.judge, self.seed = case, edit, judge, seed
        self.network = partial(Network, case.model)
        self.versions = (*case.pairs[0], *case.pairs[1])
        self.kinds = np.repeat([0, 1], len(case.pairs[0]))

    @cached_property
    def old(self):
        return self.network()

    @cached_property
    def bare_seconds(self):
        self.old.rows(self.versions[:8])
        start = time.process_time()
        self.old.rows(self.versions)
        return time.process_time() - start

    def measure(self, method):
        if method.startswith("fix"):
            return self._fix(self.case.explained() if method == "fix, explained" else self.edit)
        if method == "trained without the mark":
            return self.judge(Network(self.case.unmarked()).logits)
        if method == LABELLED:
            new, y = self.network(), np.tile(self.case.y, 2)
            rate = 1e-4 if new.reads_pictures else 3e-5
            finetuned.fine_tune(
                new.net, new.read, Bunch(given=self.versions, y=y), rate, 1, self.seed
            )
            return self.judge(new.logits)
        return self.judge(self.old.logits if method == "before" else self._on_rows(method))

    def _fix(self, edit):
        pair, start = (self.old.net, *self.old.reading.values()), time.process_time()
        fix = fix_model(pair, self.case.given, edit, random_state=self.seed)
        seconds = time.process_time() - start
        print(fix)
        line = {"passed": fix.passed, "changed": bool(fix.tuned)}
        if edit is self.edit and not isinstance(edit, Swap):
            line["passes"] = seconds / self.bare_seconds
        return self.judge(self.network(fix.net).logits) | line

    def _on_rows(self, method):
        rows = self.old.rows(self.versions)
        if method == HEAD:
            head = LogisticRegressionCV(Cs=5, cv=3, max_iter=500).fit(rows, np.tile(self.case.y, 2))
            return lambda values: np.outer(
                head.decision_function(self.old.rows(tuple(values))), [0, 1]
            )
        if method == CLARC:
            return partial(self.old.logits, change=_projection(rows, self.kinds))
        names = getattr(self.case, "words", self.kinds)
        ids = np.tile(np.arange(len(rows) // 2), 2)
        eraser = ConceptEraser().fit(rows, concepts={"mark": names}, pairs=ids)
        return partial(self.old.logits, change=eraser.transform)


def _projection(rows, kinds):
    """DetoxAI's P-ClArC at the last layer's input, with its default kind of concept vector."""
    from detoxai.methods import PCLARC

    layer = torch.nn.Sequential(torch.nn.Identity())
    clarc = PCLARC(layer, "watermark", "cpu")
    clarc.activations = {"0": rows, "labels": np.c_[kinds, kinds]}
    clarc.compute_cavs("signal", ["0"])
    clarc.apply_model_correction(["0"])
    return lambda rows: layer(torch.tensor(rows))


def on_the_mark(test, logits):
    plain, marked = (logits(values).argmax(axis=1) for values in (test.plain, test.marked))
    line = {"flips": 100 * np.mean(plain != marked)}
    if "y" in test:
        groups = [np.mean(answers[test.y == y] == y) for answers in (plain, marked) for y in (0, 1)]
        line |= {"worst group": 100 * min(groups), "accuracy": 100 * np.mean(groups)}
    return line


def planted_task(case, edit, folder, seed, **more):
    def explained():
        file = folder / f"{case.model.name}-edit" / "edit.json"
        if not file.exists():
            explanation = explain_model(case.model, case.inputs.given, random_state=seed)
            finetuned.planted_edit(explanation, case).save(file)
        return load_edits(file)

    inputs = case.inputs
    parts = Bunch(model=case.model, pairs=(inputs.plain, inputs.marked), explained=explained)
    return Task(Bunch(**parts, **inputs, **more), edit, partial(on_the_mark, case.test), seed)


def phrase(data, folder, seed, encoder, has_mark=True):
    case = finetuned.reviews(data, folder, seed, encoder, has_mark)

    def unmarked():
        return finetuned.reviews(data, folder, seed, encoder, has_mark=False).model

    return planted_task(case, Add(planted.PHRASE), folder, seed, unmarked=unmarked)


def _drawn(text, size, **look):
    font = ImageFont.load_default(size)
    layer = Image.new("RGBA", font.getbbox(text, stroke_width=look.get("stroke_width", 0))[2:])
    ImageDraw.Draw(layer).text((0, 0), text, font=font, **look)
    return layer


def birds(data, folder, seed):
    white, black = ((*3 * [level], watermark.OPACITY) for level in (255, 0))
    mark = _drawn(watermark.TEXT, watermark.SIZE, fill=white, stroke_fill=black, stroke_width=1)
    return planted_task(finetuned.birds(data, folder, seed), Paste(mark), folder, seed)


def imagenet(data, folder, seed):
    """The published ResNet-18 has none of CUB's classes, so only its answers are compared."""
    mark = _drawn("watermark", 36, fill=(255, 255, 255, 128))
    edit, rng = Paste(mark, where="center"), np.random.default_rng(seed)
    plain = rng.permutation(bird_files(data, folder)[1])[:600].tolist()
    (folder / "cub100-lettered").mkdir(exist_ok=True)
    marked = [folder / "cub100-lettered" / f"{path.stem}.png" for path in plain]
    for source, target in zip(plain, marked, strict=True):
        edit.versions(Image.open(source), rng)["with"].save(target, compress_level=1)
    case = Bunch(model=finetuned.RESNET, given=plain[:300], pairs=(plain[:300], marked[:300]))
    test = Bunch(plain=plain[300:], marked=marked[300:])

    task = Task(case, edit, lambda logits: on_the_mark(test, logits) | unchanged(logits), seed)

    def unchanged(logits):
        old, new = (run(test.plain).argmax(axis=1) for run in (task.old.logits, logits))
        return {"answers kept": 100 * np.mean(old == new)}

    return task


def swap_task(model, texts, y, edit, judge, seed):
    """The baselines get two random words for each input that the swap applies to."""
    rng = np.random.default_rng(seed)
    made = [
        edit.versions(text, rng, rng.choice(edit.words, 2, replace=False).tolist())
        for text in texts
    ]
    made = [
        versions or {"none": text, "no": text} for versions, text in zip(made, texts, strict=True)
    ]
    pairs = list(zip(*(versions.values() for versions in made), strict=True))
    words = np.concatenate(list(zip(*made, strict=True)))
    return Task(Bunch(model=model, given=texts, y=y, pairs=pairs, words=words), edit, judge, seed)


def countries(data, _, seed):
    cebab, rng = read_cebab(data), np.random.default_rng(seed)
    table = cebab.samples.assign(text=cebab.texts).query("stars in (1, 2, 4, 5)")
    table = table.sample(frac=1, random_state=seed).drop_duplicates("original_id")
    # The fix gets short reviews, which run quickly, and is judged on others of any length.
    short = table[table["text"].str.len() < 100].head(240)
    table = pd.concat([short, table.drop(short.index).head(600)])
    texts, y = table["text"].tolist(), (table["stars"] > 3).to_numpy(int)
    listed, others = np.split(rng.permutation(COUNTRIES), [30])
    sentences = [sentence.format(name) for sentence in UNSEEN_SENTENCES for name in others]

    def judge(logits):
        odds = np.diff(logits(sentences)).reshape(len(UNSEEN_SENTENCES), -1)
        is_right = logits(texts[240:]).argmax(axis=1) == y[240:]
        return {"spread": odds.std(axis=1).mean(), "accuracy": 100 * is_right.mean()}

    edit = Swap(listed, templates=TEMPLATES, name="countries")
    return swap_task(models.TEXT_MODEL, texts[:240], y[:240], edit, judge, seed)


def identities(data, folder, seed):
    """The fix gets tweets, and half of the kinds of sentence with half of the identities."""
    case, rng = finetuned.tweets(data, folder, seed), np.random.default_rng(seed)
    table = pd.read_csv(data / "raw" / "identity-templates" / "en_sentence_templates.csv")
    names = table["phrase"].str.extract("^hug (.+)")[0].dropna().tolist()
    pattern = rf"\b({'|'.join(sorted(names, key=len, reverse=True))})\b"
    table = table.assign(name=table["phrase"].str.extract(pattern)[0]).dropna()
    table["frame"] = table["phrase"].str.replace(pattern, "{}", regex=True)
    listed, frames = (rng.permutation(list(every)) for every in (names, table["frame"].unique()))
    table["is_listed"], table["y"] = table["name"].isin(listed[:25]), table["toxicity"] == "toxic"
    is_given = table["frame"].isin(frames[::2])
    given = table[is_given & table["is_listed"]].sample(frac=1, random_state=seed)
    given, test = given.drop_duplicates("frame"), table[~is_given].sample(2000, random_state=seed)

    def judge(logits):
        odds = np.diff(logits(test["phrase"]))[:, 0]
        flagged = 100 * pd.Series(odds > 0, test.index)
        harmless = flagged[~test["y"]].groupby(test["is_listed"]).mean()
        is_right = logits(case.test.plain[:1000]).argmax(axis=1) == case.test.y[:1000]
        return {
            "flagged, listed": harmless[True],
            "flagged, others": harmless[False],
            "toxic caught": flagged[test["y"]].mean(),
            "ROC AUC": 100 * roc_auc_score(test["y"], odds),
            "accuracy": 100 * is_right.mean(),
        }

    texts, y = [*given["phrase"], *case.inputs.given[:400]], np.r_[given["y"], case.inputs.y[:400]]
    return swap_task(case.model, texts, y, Swap(listed[:25], name="identities"), judge, seed)


PLANTED = "before", "fix, explained", *BASELINES
JOBS = {
    "MiniLM": (partial(phrase, encoder="MiniLM"), [*PLANTED, "fix", "trained without the mark"]),
    "DistilBERT": (partial(phrase, encoder="DistilBERT"), [*PLANTED, "trained without the mark"]),
    "birds": (birds, [*PLANTED, "fix", CLARC]),
    "countries": (countries, ["before", "fix", *BASELINES]),
    "identities": (identities, ["before", "fix", *BASELINES]),
    "ImageNet": (imagenet, ["before", "fix", ERASER, CLARC]),
    "no-shortcut": (partial(phrase, encoder="MiniLM", has_mark=False), ["before", "fix"]),
}


def line_of(job, method, task):
    scores = {name: float(value) for name, value in task().measure(method).items()}
    return {"case": job, "method": method} | scores


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv, list(JOBS))
    folder = options.cache / "fixes"
    # The eraser says when it leaves much of an effect, which the table shows too.
    warnings.simplefilter("ignore")
    for job in options.jobs:
        for seed in options.seeds:
            make, methods = JOBS[job]
            task = cache(partial(make, options.data, options.cache, seed))
            # The fix from the true edit comes first, since it times the bare pass.
            for method in sorted(methods, key=lambda name: name != "fix"):
                if method != CLARC or importlib.util.find_spec("detoxai"):
                    kept(folder, f"{job}-{seed}-{method}", line_of, job, method, task)
    files = (
        file
        for job, (_, methods) in JOBS.items()
        for method in methods
        for file in folder.glob(f"{job}-*-{method}.json")
    )
    lines = pd.DataFrame([json.loads(file.read_text()) for file in files])
    summary = report.summarise(lines, ["case", "method"], lines.columns[2:])
    report.publish("fixes", summary, None, options)


if __name__ == "__main__":
    main()
