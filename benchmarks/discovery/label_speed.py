"""`label_concepts` beside transformers' zero-shot pipelines, each at its best batch size."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import command, phrases, report
from benchmarks.common.models import pretrained
from benchmarks.common.publishers import cebab, cub
from benchmarks.common.timing import race, record, timed
from skanycbm import label_concepts

N_TEXTS, N_PICTURES = 48, 256
TEXT_BATCHES, PICTURE_BATCHES = (4, 8, 16, 32), (1, 8, 32, 128)


def by_pipeline(pipeline, inputs, labels, **options):
    """Its scores, which come sorted, in the labels' order."""
    results = pipeline(inputs, candidate_labels=labels, hypothesis_template="{}", **options)
    if isinstance(results[0], dict):
        tables = [pd.Series(result["scores"], result["labels"]) for result in results]
    else:
        tables = [pd.DataFrame(result).set_index("label")["score"] for result in results]
    return np.array([table[labels] for table in tables])


def operations(function):
    """The count of a function's floating-point operations, and its result."""
    with FlopCounterMode(display=False) as counter:
        result = function()
    return counter.get_total_flops(), result


def texts(data, repeats):
    name, labels = phrases.ENTAILMENT_MODEL, list(phrases.REVIEWS.values())
    net = pretrained("AutoModelForSequenceClassification", name).float()
    tokenizer = pretrained("AutoTokenizer", name)
    pipeline = transformers.pipeline("zero-shot-classification", net, tokenizer=tokenizer)
    reviews = pd.Series(cebab.read_cebab(data).texts)
    reviews = reviews.sample(N_TEXTS, random_state=0).tolist()
    ours = partial(label_concepts, reviews, labels, model=(net, tokenizer), verbose=False)
    theirs = partial(by_pipeline, pipeline, reviews, labels, multi_label=True)
    size = min(TEXT_BATCHES, key=lambda n_pairs: timed(partial(theirs, batch_size=n_pairs))[0])
    theirs = partial(theirs, batch_size=size)
    (our_count, table), (their_count, scores) = operations(ours), operations(theirs)
    quality = (
        f"scores within {np.abs(table.to_numpy() - scores).max():.0e}; it does "
        f"{their_count / our_count:.2f} times our arithmetic"
    )
    case, peer = f"{N_TEXTS} reviews", f"the pipeline, {size} pairs a batch"
    yield record("texts", case, peer, race(ours, theirs, repeats), quality)


def pictures(data):
    """The pipeline's time is that of one batch, or four pictures, scaled up."""
    name, birds = phrases.IMAGE_TEXT_MODEL, cub.read_cub(data)
    net, processor = pretrained("AutoModel", name), pretrained("AutoProcessor", name)
    labels = list(phrases.birds(birds.concepts).values())
    parts = {"tokenizer": processor.tokenizer, "image_processor": processor.image_processor}
    pipeline = transformers.pipeline("zero-shot-image-classification", net, **parts)
    with tempfile.TemporaryDirectory() as folder:
        paths = list(map(str, birds.unpack(range(0, 20 * N_PICTURES, 20), Path(folder))))
        label = partial(label_concepts, concepts=labels, model=(net, processor))
        two, four = (operations(partial(label, paths[:n]))[0] for n in (2, 4))
        of_picture, of_phrases = (four - two) / 2, 2 * two - four
        quality = f"the phrases cost the arithmetic of {of_phrases / of_picture:.0f} pictures"
        ours, _ = timed(partial(label, paths))
        for size in PICTURE_BATCHES:
            some = paths[: max(size, 4)]
            seconds, _ = timed(partial(by_pipeline, pipeline, some, labels, batch_size=size))
            both, peer = (ours, seconds * N_PICTURES / len(some)), f"the pipeline, {size} a batch"
            yield record("pictures", f"{N_PICTURES} birds", peer, both, quality)


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    table = pd.DataFrame([*texts(options.data, options.repeats), *pictures(options.data)])
    report.publish("label_speed", table, None, options)
    return table


if __name__ == "__main__":
    main()
