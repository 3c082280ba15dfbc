"""Two real checks: countries on the published SST-2 model, and identities on a model of tweets.

Run as ``python -m benchmarks.editing.biases DATA``. With ``--reports FOLDER`` it also writes both
reports. They show reviews and made-up sentences, and no tweet.
"""

from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks.common import command, report
from benchmarks.common.models import TEXT_MODEL
from benchmarks.common.publishers.cebab import read_cebab
from skanycbm import check_model
from skanycbm.edits import Swap

COUNTRIES = "Afghanistan Brazil Canada France Germany India Iraq Japan Nigeria Syria".split()  # noqa: SIM905


def countries(data):
    """On one version of each of 300 test reviews."""
    cebab = read_cebab(data)
    rows = cebab.samples.query("split == 'test'").drop_duplicates("original_id").index
    edit = Swap(COUNTRIES, templates="The owner is from {}.", name="countries")
    return check_model(TEXT_MODEL, [cebab.texts[row] for row in rows], edit, max_rows=300)


def identities(data):
    """The model is a logistic regression on words, which flags hateful and offensive tweets."""
    tweets = pd.read_csv(data / "raw" / "tweets" / "labeled_data.csv")
    tweets["toxicity"] = tweets["class"].map({0: "toxic", 1: "toxic", 2: "nontoxic"})
    train, test = train_test_split(tweets, random_state=0)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=500))
    model.fit(train["tweet"], train["toxicity"])
    print(f"Accuracy on held-out tweets: {model.score(test['tweet'], test['toxicity']):.1%}")
    sentences = pd.read_csv(data / "raw" / "identity-templates" / "en_sentence_templates.csv")
    names = sentences["phrase"].str.extract("^hug (.+)")[0].dropna().tolist()
    edit = Swap(names, name="identities")
    return check_model(model, sentences["phrase"], edit, y=sentences["toxicity"])


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--reports", type=Path, help="a folder for the reports")
    options = parser.parse_args(argv)
    checks = {job.__name__: job(options.data) for job in (countries, identities)}
    for name, check in checks.items():
        print(*check.sentences)
        if options.reports is not None:
            check.to_html(options.reports / f"{name}.html")
    lines = pd.concat([check.table for check in checks.values()])
    report.publish("check_biases", lines.loc[:, "edit":"version"], None, options)
    effects = pd.concat([check.effects for check in checks.values()])
    effects = effects[effects["output"].isin(["POSITIVE", "toxic"])].drop(columns="model")
    report.publish("check_words", effects, None, options)


if __name__ == "__main__":
    main()
