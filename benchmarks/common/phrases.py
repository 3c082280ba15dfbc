"""The phrases that stand for concepts, which were fixed before any score, and their models."""

import pandas as pd

from skanycbm import label_concepts

ENTAILMENT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"

REVIEWS = {
    "food::Positive": "The food was good.",
    "food::Negative": "The food was bad.",
    "service::Positive": "The service was good.",
    "service::Negative": "The service was bad.",
    "ambiance::Positive": "The ambiance was good.",
    "ambiance::Negative": "The ambiance was bad.",
    "noise::Positive": "The restaurant was quiet.",
    "noise::Negative": "The restaurant was noisy.",
}

WORDINGS = "a photo of {}.", "a close-up of {}.", "this is {}."
"""The first is the one that is used alone."""


def as_columns(aspects):
    """People's labels under the phrases' names. An aspect that is not mentioned is 0 in both."""
    columns = {}
    for name in REVIEWS:
        aspect, level = name.split("::")
        columns[name] = (aspects[aspect] == level).astype(float).mask(aspects[aspect].isna())
    return pd.DataFrame(columns)


def bird_description(attribute):
    """As in "a bird with a black wing", from CUB's ``has_wing_color::black``."""
    group, value = attribute.removeprefix("has_").replace("_", " ").split("::")
    part, _, feature = group.rpartition(" ")
    value = value.partition(" (")[0].removesuffix(" tail").removesuffix("-wings")
    if not part or part == "primary":
        return f"a {value} bird"
    if feature == "length":
        return f"a bird with a {part} {value}"
    article = "" if part.endswith("parts") else "a "
    return f"a bird with {article}{value} {part}"


def birds(attributes, wording=WORDINGS[0]):
    return {attribute: wording.format(bird_description(attribute)) for attribute in attributes}


def score_pictures(paths, phrases, cache_folder):
    return label_concepts(paths, phrases, model=IMAGE_TEXT_MODEL, memory=cache_folder / "labels")


_VOCABULARY = """
    blue sky, clouds, water, waves, grass, green leaves, a tree trunk, a branch, thin twigs,
    pine needles, reeds, flowers, berries, sand, rocks, snow, mud, a fence, a wire,
    a bird feeder, seeds, a human hand, a nest, a blurred background, a dark background, text,
    a flying bird, a swimming bird, a singing bird, a bird on the ground, a long neck,
    a long beak, a thick beak, a hooked beak, a long tail, long legs, spread wings, a crest,
    a red eye, stripes, spots, a streaked breast, white wing bars, a black head, a red head,
    a white belly, a yellow belly, a black bird, a white bird, a grey bird, a brown bird,
    a red bird, an orange bird, a yellow bird, a green bird, a blue bird, a gull, a duck,
    a grebe, a hummingbird, a woodpecker, a sparrow, a warbler, a kingfisher, a crow, a swallow,
    a wren, a seabird
"""
VOCABULARY = [name.strip() for name in _VOCABULARY.split(",")]
"""Names on offer for a dictionary's concepts in pictures of birds."""
