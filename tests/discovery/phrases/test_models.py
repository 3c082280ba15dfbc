"""`label_concepts` with entailment and image-text models, against transformers' own results."""

import json

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skanycbm import label_concepts
from skanycbm._discovery.phrases.presence import RIVALS

# joblib replaces a worker from an earlier test once torch has swollen it, and says so in a thread
# in which an error would stall the run.
PHRASES = ["good food", "bad", "red soup blue soup"]


def saved(pair, folder):
    for part in pair:
        part.save_pretrained(folder)
    return folder


def rows_through(module):
    """A hook's handle, and the list that gets the size of each batch."""
    sizes = []
    return module.register_forward_hook(lambda _, __, output: sizes.append(len(output))), sizes


# Texts


@pytest.mark.parametrize(
    "labels",
    [
        ("entailment", "not_entailment"),
        ("not_entailment", "entailment"),
        ("contradiction", "entailment", "neutral"),
        ("CONTRADICTION", "NEUTRAL", "ENTAILMENT"),
        ("entailment", "neutral", "contradiction"),
    ],
)
def test_scores_are_those_of_the_zero_shot_pipeline(transformers, classifier, texts, labels):
    net, tokenizer = classifier(labels)
    pipeline = transformers.pipeline(
        "zero-shot-classification", net, tokenizer=tokenizer, device="cpu"
    )
    results = pipeline(texts[:8], PHRASES, hypothesis_template="{}", multi_label=True)
    expected = [dict(zip(line["labels"], line["scores"], strict=True)) for line in results]
    table = label_concepts(texts[:8], PHRASES, model=(net, tokenizer), batch_size=5)
    assert_allclose(
        table, [[scores[phrase] for phrase in PHRASES] for scores in expected], atol=1e-4
    )


def test_a_neutral_label_in_first_place_is_not_taken_for_the_opposite(classifier, texts):
    net, tokenizer = classifier(("neutral", "entailment", "contradiction"))
    texts = texts[:10]
    pairs = tokenizer(texts, ["bad"] * 10, padding=True, return_tensors="pt")
    logits = net(**pairs).logits.detach()
    table = label_concepts(texts, ["bad"], model=(net, tokenizer))
    assert_allclose(table["bad"], (logits[:, 1] - logits[:, 2]).sigmoid(), atol=1e-4)


def test_a_folder_workers_and_a_model_in_training_give_the_same(classifier, texts, tmp_path):
    net, tokenizer = classifier()
    expected = label_concepts(texts, PHRASES, model=(net, tokenizer))
    assert_allclose(
        label_concepts(texts, PHRASES, model=saved((net, tokenizer), tmp_path)), expected
    )
    assert_allclose(label_concepts(texts, PHRASES, model=(net.train(), tokenizer)), expected)
    assert net.training
    with joblib.parallel_config("threading"):  # The model is pickled all the same.
        on_workers = label_concepts(texts, PHRASES, model=tmp_path, n_jobs=2)
    assert_allclose(on_workers, expected, atol=1e-5)


def test_a_long_text_is_cut_and_counted_and_its_phrase_is_kept(classifier, texts):
    long, model = "soup good " * 20, classifier()
    with pytest.warns(UserWarning, match="2 of 32 texts were truncated.*24 tokens.*text 30"):
        table = label_concepts([*texts, long, long], PHRASES[:1], model=model)
    fitting = label_concepts([" ".join(long.split()[:19])], PHRASES[:1], model=model)
    assert_allclose(table[-1:], fitting, atol=1e-5)


def test_no_pair_is_judged_twice_unless_the_weights_change(classifier, texts, tmp_path):
    net, tokenizer = classifier()
    hook, sizes = rows_through(net.classifier)
    options = {"model": (net, tokenizer), "memory": tmp_path}
    with hook:
        label_concepts(texts * 2, PHRASES[:2], **options)
        table = label_concepts(texts, PHRASES, **options)
    # Each run also checks one pair alone.
    assert sizes == [32, 1, 28, 30, 1]
    assert_allclose(table, label_concepts(texts, PHRASES, model=(net, tokenizer)), atol=1e-5)
    net.classifier.weight.data *= -1
    assert_allclose(label_concepts(texts, PHRASES, **options), 1 - table, atol=1e-5)


def test_memory_notices_a_tokenizers_settings(classifier, texts, tmp_path):
    net, uncased = classifier()
    cased = type(uncased)(vocab=uncased.get_vocab(), do_lower_case=False)
    shouted = [text.upper() for text in texts[:4]]
    for tokenizer in cased, uncased:
        kept = label_concepts(shouted, PHRASES, model=(net, tokenizer), memory=tmp_path)
        assert_allclose(kept, label_concepts(shouted, PHRASES, model=(net, tokenizer)))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_memory_tells_quantised_labelers_apart(classifier, texts, tmp_path):
    net, tokenizer = classifier()
    for _ in range(2):
        net.classifier.weight.data *= -1
        model = torch.ao.quantization.quantize_dynamic(net, {torch.nn.Linear}), tokenizer
        kept = label_concepts(texts[:4], PHRASES, model=model, memory=tmp_path)
        assert_allclose(kept, label_concepts(texts[:4], PHRASES, model=model))


# Pictures


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_one_phrase_ranks_pictures_as_the_model_does(two_towers, pictures, kind):
    net, processor = two_towers(kind)
    for phrase in PHRASES:
        options = {"padding": "max_length", "max_length": 24, "return_tensors": "pt"}
        logits = net(**processor(text=[phrase], images=pictures, **options)).logits_per_image
        values = label_concepts(pictures, [phrase], model=(net, processor), batch_size=7)[phrase]
        assert_array_equal(values.argsort(), logits[:, 0].argsort())
        assert 0 < values.min() < values.max() < 1


def test_a_value_depends_on_no_phrase_outside_a_group_of_three(two_towers, pictures):
    def first_column(*names):
        phrases = dict(zip(names, PHRASES, strict=False))
        return label_concepts(pictures, phrases, model=two_towers()).iloc[:, 0]

    alone = first_column("a")
    assert_allclose(first_column("a", "b", "c"), alone, atol=1e-4)
    assert_allclose(first_column("g::a", "g::b", "c"), alone, atol=1e-4)
    assert (first_column("g::a", "g::b", "g::c") - alone).abs().max() > 0.1


def test_a_picture_is_embedded_once_and_an_added_phrase_alone(two_towers, pictures, tmp_path):
    net, processor = two_towers()
    paths = [tmp_path / f"{row}.png" for row in range(30)]
    for path, pixels in zip(paths, pictures, strict=True):
        Image.fromarray(pixels).save(path)
    options = {"model": (net, processor), "memory": tmp_path / "memory"}
    (first, of_pictures), (second, of_phrases) = map(
        rows_through, (net.visual_projection, net.text_projection)
    )
    with first, second:
        label_concepts(paths, PHRASES[:2], max_rows=20, **options)
        table = label_concepts(paths, PHRASES, **options)
    # The first batch of each run also has one row checked alone.
    assert of_pictures == [20, 1, 10, 1]
    assert (sum(of_phrases[:-1]), of_phrases[-1]) == (2 + len(RIVALS) + 1, 1)
    assert_allclose(table, label_concepts(pictures, PHRASES, model=(net, processor)), atol=1e-4)
    paths[0].write_bytes(paths[1].read_bytes())
    assert_allclose(*label_concepts(paths, PHRASES, **options)[:2].to_numpy())


def test_a_sample_of_pictures_is_labelled_as_it_is_alone(two_towers, pictures, tmp_path):
    folder = saved(two_towers(), tmp_path)
    with joblib.parallel_config("threading"):  # The model is pickled all the same.
        sample = label_concepts(pictures, PHRASES, model=folder, max_rows=12, n_jobs=2).dropna()
    alone = label_concepts([pictures[row] for row in sample.index], PHRASES, model=folder)
    assert_allclose(sample, alone, atol=1e-4)


def test_equal_pictures_are_not_spread_by_rounding(two_towers, pictures):
    with pytest.warns(UserWarning, match="nearly every row alike"):
        table = label_concepts(pictures[:1] * 30, PHRASES, model=two_towers(), batch_size=3)
    assert (table.max() - table.min()).max() < 0.02


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_nearly_equal_pictures_are_not_split_into_present_and_absent(two_towers, kind):
    reds = np.random.default_rng(0).integers(3, size=(100, 8, 8, 3)) + np.array([200, 0, 0])
    table = label_concepts(list(reds), ["red", "blue", "zebra"], model=two_towers(kind))
    assert not (table >= 0.5).mean().between(0.2, 0.8).any()


def test_an_unreadable_picture_is_named_before_the_model_runs(two_towers, pictures, tmp_path):
    net, processor = two_towers()
    (tmp_path / "empty.jpg").touch()
    hook, sizes = rows_through(net.text_projection)
    with hook, pytest.raises(ValueError, match=r"Picture 30, '.*empty\.jpg'"):
        label_concepts([*pictures, tmp_path / "empty.jpg"], PHRASES, model=(net, processor))
    assert not sizes


# Mistakes


def test_mistakes_are_named(classifier, two_towers, texts, pictures, tmp_path):
    entailment, clip, sentiment = classifier(), two_towers(), classifier(("bad", "good"))
    for inputs, model, message in [
        (pictures, entailment, "is an entailment model, and the inputs are pictures.*siglip"),
        (["photos/a.JPG"], entailment, "the inputs are pictures"),
        (texts, clip, "is a model of pictures, and the inputs are texts.*entailment"),
        (texts, sentiment, "neither.*labels are 'bad', 'good'"),
        (texts, entailment[0], "a pair"),
        (texts, (entailment[0], None), "AutoTokenizer"),
        (pictures, (clip[0], clip[1].image_processor), "AutoProcessor"),
        (texts, tmp_path, "cannot be loaded"),
        ([*texts, None], entailment, "inputs has None in row 30"),
        ([None, *texts], entailment, "None in row 0"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            label_concepts(inputs, PHRASES, model=model)
    for inputs, model in (texts, entailment), (pictures, clip):
        with pytest.raises(ValueError, match=r"The phrase 'soup.*Shorten it"):
            label_concepts(inputs, ["soup " * 30], model=model)


def test_a_checkpoint_without_its_head_is_refused(classifier, texts, tmp_path):
    net, tokenizer = classifier()
    with pytest.raises(ValueError, match=r"lacks the weights 'classifier\.weight'"):
        label_concepts(texts, PHRASES, model=saved((net.bert, tokenizer), tmp_path))


def test_a_models_own_code_is_not_run(classifier, texts, tmp_path):
    saved(classifier(), tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="custom code"):
        label_concepts(texts, PHRASES, model=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(classifier, two_towers, texts, pictures):
    for inputs, model in (texts, classifier()), (pictures, two_towers()):
        on_gpu = label_concepts(inputs, PHRASES, model=model, device="cuda")
        assert model[0].device.type == "cpu"
        assert_allclose(on_gpu, label_concepts(inputs, PHRASES, model=model), atol=0.01)


# Published models


def test_a_published_entailment_model_reads_reviews(pretrained):
    model = pretrained("cross-encoder/nli-MiniLM2-L6-H768", "AutoModelForSequenceClassification")
    reviews = ["The soup was delicious.", "I hated every bite."]
    table = label_concepts(reviews, ["The food was good.", "The food was bad."], model=model)
    assert_array_equal(table >= 0.5, [[True, False], [False, True]])
