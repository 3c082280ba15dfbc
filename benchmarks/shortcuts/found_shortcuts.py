"""A planted phrase and a watermark, found by a dictionary and erased, with no concept label.

The mark's concept is the one that matches it best, as a person would pick it from the gallery.
`rank` is the place of the first concept that matches it, by reliance in `find_shortcuts`. All is
fitted on rows that have the shortcut, and scored on rows where the mark falls at random.
"""

import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import command, planted, report, token_rows, watermark
from benchmarks.shortcuts import coloured
from skanycbm import ConceptDictionary, ConceptEraser, find_shortcuts
from skanycbm._messages.wording import listing

N_CONCEPTS = 128
MATCH = 0.98


def table_for(dictionary, tokens, part):
    table = dictionary.label(token_rows.of_samples(tokens, part.rows))
    return table.set_axis(np.sort(part.rows)).loc[part.rows].reset_index(drop=True)


def measures(tokens, task, texts, seed, split):
    fit, part = task.fit, task[split]
    fit_tokens = token_rows.of_samples(tokens, fit.rows)
    dictionary = ConceptDictionary(N_CONCEPTS, random_state=seed).fit(fit_tokens)
    if texts is not None:
        dictionary = dictionary.name(fit_tokens, texts=texts)
    table = table_for(dictionary, tokens, fit)
    study = find_shortcuts(task.head, fit.X, fit.y, concepts=table, random_state=seed)
    matches = table.apply(lambda column: roc_auc_score(fit.colours, column))
    ranked = study.table.query("relied_on").sort_values("reliance", ascending=False)["concept"]
    suspect = matches.idxmax()
    print(f"Seed {seed}: {listing(matches.index[matches >= MATCH])}", flush=True)

    def worst_group(column):
        X = part.X
        if column is not None:
            eraser = ConceptEraser(random_state=seed).fit(fit.X, fit.y, concepts={"mark": column})
            X = eraser.transform(X)
        return coloured.worst_group(task.head, X, part)

    read = table_for(dictionary, tokens, part)[suspect]
    return {
        "auc": roc_auc_score(part.colours, read),
        "rank": np.r_[matches[ranked] >= MATCH, True].argmax() + 1,
        "accuracy_at_half": np.mean((read >= 0.5) == part.colours),
        "worst_before": worst_group(None),
        "worst_found": worst_group(table[suspect]),
        "worst_true": worst_group(fit.colours),
    }


def main(argv=None, split="test"):
    options, records = command.parse_with_cache(__doc__, argv), []
    good, texts = planted.reviews(options.data)
    birds = watermark.versions(options.data, options.cache)
    words = planted.layer(options.data, options.cache / "planted-phrase-tokens", "tokens")
    marks = {"phrase": (words, good, texts), "watermark": (birds.tokens, birds.y, None)}
    for mark, (tokens, classes, texts_for_names) in marks.items():
        X = token_rows.mean_rows(tokens)
        for seed in options.seeds:
            task = planted.with_shortcut(classes, X, seed)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Only a handful|On held-out rows")
                records.append(
                    {"mark": mark} | measures(tokens, task, texts_for_names, seed, split)
                )
    summary = report.summarise(records, ["mark"], list(records[0])[1:])
    report.publish("found_shortcuts", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
