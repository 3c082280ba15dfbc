"""`explain_model`: does a planted mark come first, and what does the whole command cost?

A head is trained where the mark goes with the class, where it falls at random, or without it. It is
then explained on other inputs, in which the mark falls at random. `flips` is the truth: the share
of the head's answers that adding the mark changes. The costs are measured on Linux only.
"""

from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn

from benchmarks.common import command, models, planted, report, token_rows, watermark
from skanycbm import explain_model

MATCH = 0.9
"""The ROC AUC from which a concept is the mark."""


class MeanOfTokens(nn.Module):
    """DistilBERT up to the planted layer, its mean, and a head."""

    def __init__(self, head):
        super().__init__()
        self.body, self.head = models.pretrained("AutoModel", models.TEXT_MODEL), head
        del self.body.transformer.layer[int(planted.LAYER[-1]) + 1 :]

    def forward(self, input_ids, attention_mask, **_):
        tokens, mask = self.body(input_ids, attention_mask)[0], attention_mask[..., None]
        return self.head((tokens * mask).sum(1) / mask.sum(1))


def heads(classes, X, task):
    """By how the mark fell in training. All are trained on the same inputs."""
    others = np.r_[task.fit.rows, task.validation.rows, task.test.rows] // 2
    seen = np.setdiff1d(np.arange(len(classes)), others)
    weights, at_random = {"with the class": task.head}, np.random.default_rng(0).random(len(seen))
    for training, is_marked in ("at random", at_random < 0.5), ("never", False):
        model = LogisticRegression(max_iter=500).fit(X[2 * seen + is_marked], classes[seen])
        weights[training] = model.coef_, model.intercept_
    for training, (weight, bias) in weights.items():
        head = nn.Linear(*weight.shape[::-1])
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        yield training, head


def flips(head, X, inputs):
    plain, marked = (head(torch.tensor(X[2 * inputs + mark]).float()) > 0 for mark in (0, 1))
    return (plain != marked).float().mean().item()


def planted_marks(options):
    good, texts = planted.reviews(options.data)
    words = np.array(
        planted.layer(options.data, options.cache / "planted-phrase", "mean")[planted.LAYER]
    )
    birds = watermark.versions(options.data, options.cache)
    # The ResNet's last feature maps stand for the pictures, which spares its passes.
    maps = birds.tokens[watermark.LAYER].reshape(len(birds.inputs), 7, 7, -1).transpose(0, 3, 1, 2)
    tokenizer = models.pretrained("AutoTokenizer", models.TEXT_MODEL)

    def of_texts(head, rows, seed):
        chosen = [texts[row] for row in rows]
        return explain_model(MeanOfTokens(head), chosen, tokenizer=tokenizer, random_state=seed)

    def of_birds(head, rows, seed):
        net = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
        return explain_model(net, maps[rows], random_state=seed)

    marks = {
        "phrase": (good, words, of_texts),
        "watermark": (birds.y, token_rows.mean_rows(birds.tokens), of_birds),
    }
    for (mark, (classes, X, explain)), seed in (
        (m, s) for m in marks.items() for s in options.seeds
    ):
        task = planted.with_shortcut(classes, X, seed)
        rows = np.r_[task.validation.rows, task.test.rows]
        for training, head in heads(classes, X, task):
            explanation = explain(head, rows, seed)
            table = explanation.stack.concepts[explanation.table["concept"]]
            is_mark = table.apply(partial(roc_auc_score, rows % 2)) >= MATCH
            yield {
                "mark": mark,
                "marked_in_training": training,
                "flips": flips(head, X, rows // 2),
                "found": is_mark.any(),
                "first": is_mark.iloc[0],
                "in_a_rule": is_mark[explanation.rules.table["concept"]].any(),
            }


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv, jobs=["marks"])
    keys, measures = ["mark", "marked_in_training"], ["flips", "found", "first", "in_a_rule"]
    summary = report.summarise(list(planted_marks(options)), keys, measures)
    report.publish("explaining_marks", summary, None, options, digits=3)


if __name__ == "__main__":
    main()
