"""How many patch concepts of CUB-100 get a name from a vocabulary, and from shuffled candidates."""

import numpy as np

from benchmarks.common import command, phrases, report, token_rows
from skanycbm import ConceptDictionary

N_PICTURES, N_SHUFFLES = 1500, 5


def main(argv=None):
    options, records = command.parse_with_cache(__doc__, argv), []
    birds = token_rows.load_birds(options.data, options.cache)
    training = np.flatnonzero(birds.samples["split"] != "test")
    rows = np.sort(np.random.default_rng(0).permutation(training)[:N_PICTURES])
    candidates = phrases.score_pictures(
        [birds.inputs[row] for row in rows],
        {name: phrases.WORDINGS[0].format(name) for name in phrases.VOCABULARY},
        options.cache,
    )
    tokens = token_rows.of_samples(birds.tokens, rows)
    for n_concepts, seed in ((n, seed) for n in (64, 256) for seed in options.seeds):
        dictionary = ConceptDictionary(n_concepts, random_state=seed).fit(tokens)
        rng = np.random.default_rng(seed)
        orders = [rng.permutation(len(rows)) for _ in range(N_SHUFFLES)]
        tables = [candidates, *(candidates.iloc[order].reset_index(drop=True) for order in orders)]
        scores = np.array([dictionary.name(tokens, table).name_scores_ for table in tables])
        records.append(
            {
                "n_concepts": n_concepts,
                "named": np.isfinite(scores[0]).mean(),
                "name_score": np.nanmean(scores[0]),
                "named_when_shuffled": np.isfinite(scores[1:]).mean(),
            }
        )
    summary = report.summarise(records, ["n_concepts"], list(records[0])[1:])
    report.publish("dictionary_names", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
