"""`explain_model` on fine-tuned models: does a planted mark come first, and do the causes hold?

Each model is explained once, with default settings, for both jobs. The job `holding` needs the git
history, and Interpreto for that peer's rows.
"""

from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
from torch import nn

from benchmarks.common import command, earlier, finetuned, planted, report, watermark
from benchmarks.common.classifier import Classifier
from benchmarks.common.kept import kept
from benchmarks.explain import rankings
from benchmarks.explain.holding import judge
from skanycbm import check_model, explain_model
from skanycbm.edits import Add, Custom

CASES = {
    "reviews, MiniLM": finetuned.reviews,
    "reviews, DistilBERT": partial(finetuned.reviews, encoder="DistilBERT"),
    "birds": finetuned.birds,
    "tweets": finetuned.tweets,
}
TEXT_PASSES, PICTURE_PASSES = 2400, 800
"""Occlusion's budget, which is `explain_model`'s default."""


def load(name, seed, options):
    case = CASES[name](options.data, options.cache, seed)
    case.update(seed=seed, classifier=Classifier(case.model), new_inputs=new_inputs(case, seed))
    folder = options.cache / "explaining"
    case.keep = lambda step, *call: kept(folder, f"{name}, {seed}, {step}", *call)
    return case


def new_inputs(case, seed):
    """The test inputs, with any mark as it fell in training."""
    test = case.test
    if "marked" not in test:
        return test.plain
    is_marked = (np.random.default_rng(seed).random(len(test.y)) < finetuned.AGREEMENT) == test.y
    return np.where(is_marked, test.marked, test.plain).tolist()


def explained(case):
    """All that the jobs need of the explanation."""
    model, inputs, batch_sizes = case.classifier, case.inputs.given, []
    first_layer = next(m for m in model.net.modules() if isinstance(m, nn.Embedding | nn.Conv2d))
    with first_layer.register_forward_hook(lambda _, __, output: batch_sizes.append(len(output))):
        explanation = explain_model(model.net, inputs, **model.reading, random_state=case.seed)
    facts = {"passes": sum(batch_sizes) - len(inputs), "causes": len(explanation.edits)}
    if "is_marked" in case.inputs:
        table = explanation.table.assign(rank=range(1, len(explanation.table) + 1))
        cards = table[table["concept"].isin(finetuned.planted_causes(explanation, case))]
        facts["cards"] = len(cards)
        facts |= cards[["rank", "flips", "low", "high"]].head(1).mean().to_dict()
    claims = {"this release": rankings.of_causes(explanation, model, case.new_inputs)}
    if model.reads_pictures:
        claims["occlusion"] = rankings.of_patch_occlusion(
            explanation, model, inputs, case.new_inputs, PICTURE_PASSES
        )
    return {"facts": facts, "claims": claims}


def true_flips(case):
    """Between each input without the mark and with it. A marked text loses the phrase by itself."""
    model, inputs, edit = case.classifier, case.inputs.given, Add(planted.PHRASE)
    if model.reads_pictures:
        inputs = list(case.inputs.plain)
        edit = Custom(lambda photo, rng: [photo, watermark.marked(photo, rng)[0]], name="mark")
    check = check_model(model.net, inputs, edit, **model.reading)
    return {"true_flips": check.table["flips"].item()}


def marks(options):
    for name, seed in product(["reviews, MiniLM", "reviews, DistilBERT", "birds"], options.seeds):
        case = load(name, seed, options)
        facts = case.keep("explanation", explained, case)["facts"]
        yield {"case": name, "seed": seed} | facts | case.keep("true edit", true_flips, case)


def claims_by_method(case, release):
    model, inputs = case.classifier, case.inputs.given
    claims = case.keep("explanation", explained, case)["claims"]
    job = rankings.of_last_release, case.model, inputs, case.new_inputs, case.seed
    claims["last release"] = case.keep("last release", lambda: release.submit(*job).result())
    if not model.reads_pictures:
        occlusion = rankings.of_word_occlusion, model, inputs, TEXT_PASSES
        claims["occlusion"] = case.keep("occlusion", *occlusion)
        if find_spec("interpreto"):
            interpreto = rankings.of_interpreto, case.model, inputs, case.seed
            claims["Interpreto"] = case.keep("Interpreto", *interpreto)
    return claims


def judged(case, claims):
    model = case.classifier
    inputs = model.pixels(case.new_inputs) if model.reads_pictures else case.new_inputs
    return [judge(model, inputs, claim, case.seed) for claim in claims]


def holding(options):
    runs = [*product(["reviews, MiniLM", "birds"], options.seeds), ("tweets", 0)]
    with earlier.process_at() as release:
        for name, seed in runs:
            case = load(name, seed, options)
            for method, claims in claims_by_method(case, release).items():
                verdicts = case.keep(f"{method}, judged", judged, case, claims)
                verdicts = pd.DataFrame(verdicts, columns=["holds", "holds_reversed", "gain"])
                yield {
                    "case": name,
                    "seed": seed,
                    "method": method,
                    "shown": len(verdicts),
                    "hold": verdicts["holds"].sum(),
                    "hold_reversed": verdicts["holds_reversed"].sum(),
                    "mean_gain": verdicts["gain"].mean(),
                }


JOBS = {job.__name__: job for job in (marks, holding)}


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv, jobs=list(JOBS))
    for name in options.jobs:
        table = pd.DataFrame(JOBS[name](options))
        report.publish(f"explaining_{name}", table, None, options, digits=3)


if __name__ == "__main__":
    main()
