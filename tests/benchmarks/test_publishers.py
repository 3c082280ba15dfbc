import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from benchmarks.common import embedding, models
from benchmarks.common.cached import load_cebab, load_cub
from benchmarks.common.publishers import cebab, cub
from benchmarks.common.publishers.mnist import read_mnist
from benchmarks.paper import embed


@pytest.fixture(scope="module")
def birds(data_folder):
    return cub.read_cub(data_folder)


@pytest.fixture(scope="module")
def reviews(data_folder):
    return cebab.read_cebab(data_folder)


@pytest.fixture
def small_cebab(tmp_path):
    """A data folder in which every split holds one review and five edits of it."""
    versions = [
        ("Bad soup.", None, "Negative", "unknown", "1"),
        ("Fine soup.", "food", "Positive", "unknown", "5"),
        ("Soup.", "food", "no majority", "unknown", "no majority"),
        ("Awful soup.", "food", "Negative", "unknown", "2"),
        ("Bad soup, kind staff.", "service", "Negative", "Positive", "3"),
        ("Good soup, rude staff.", "service", "Positive", "Negative", "4"),
    ]
    archive = tmp_path / "raw" / cebab.ARCHIVE
    archive.parent.mkdir()
    with zipfile.ZipFile(archive, "w") as files:
        for number, split in enumerate(["train_inclusive", "dev", "test"]):
            records = [
                {
                    "id": f"00{number}_00{edit}",
                    "original_id": f"00{number}",
                    "is_original": edit == 0,
                    "edit_type": aspect,
                    "description": text,
                    "review_majority": stars,
                    "food_aspect_majority": food,
                    "service_aspect_majority": service,
                    "ambiance_aspect_majority": "",
                    "noise_aspect_majority": "unknown",
                }
                for edit, (text, aspect, food, service, stars) in enumerate(versions)
            ]
            files.writestr(f"CEBaB-v1.1/{split}.json", json.dumps(records))
    return tmp_path


def test_idx_files_give_back_what_was_written(mnist_folder):
    images, digits = read_mnist(mnist_folder, "test")
    assert_array_equal(images, load_digits().images[1000:] * 15)
    assert_array_equal(digits, load_digits().target[1000:])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<html>", "not an idx file"), (bytes([0, 0, 8, 1, 0, 0, 0, 3, 7]), "1 values for shape")],
)
def test_a_damaged_idx_file_is_refused(mnist_folder, content, message):
    (mnist_folder / "raw/mnist/t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(content))
    with pytest.raises(ValueError, match=message):
        read_mnist(mnist_folder, "test")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"train-images.*where to get it"):
        read_mnist(tmp_path, "train")


def test_real_mnist(data_folder):
    images, digits = read_mnist(data_folder, "test")
    assert images.shape == (10_000, 28, 28)
    assert digits[:5].tolist() == [7, 2, 1, 0, 4]


def test_species_concepts_need_half_the_votes_in_ten_species(official_cub):
    birds = cub.Cub(official_cub)
    assert birds.samples.iloc[5].tolist() == [6, "train", 1, "Bird_2"]
    assert list(birds.concepts) == [
        "has_wing_color::red",
        "has_wing_color::green",
        "has_size::small",
    ]
    assert_array_equal(birds.concepts, np.eye(3).repeat(4, axis=0))


def test_the_official_archives_quirks(official_cub):
    birds = cub.Cub(official_cub)
    expected = np.eye(3).repeat(4, axis=0)
    expected[1, 2] = np.nan
    assert_array_equal(birds.concepts_per_image().astype(float), expected)
    assert np.asarray(birds.image(0)).shape == (30, 40, 3)
    assert [np.argmax(birds.image(row).getpixel((0, 0))) for row in (1, 4, 11)] == [0, 1, 2]


def test_pairs_join_versions_that_differ_in_the_edited_aspect(small_cebab):
    reviews = cebab.read_cebab(small_cebab)
    assert reviews.concepts.iloc[2].isna().tolist() == [True, False, True, False]
    assert reviews.pairs["split"].value_counts().to_dict() == {"dev": 10, "test": 10}
    food = reviews.pairs.query("split == 'dev' and concept == 'food'")
    assert food[["row", "edited_row", "value"]].to_numpy().tolist() == [
        [6, 7, "Positive"],
        [7, 6, "Negative"],
        [7, 9, "Negative"],
        [9, 7, "Positive"],
    ]


def test_embed_writes_a_folder_that_loads_and_never_replaces_it(small_cebab, tmp_path, download):
    download(models.TEXT_MODEL)
    arguments = [str(tmp_path), "--out", str(tmp_path / "out")]
    embed.main(arguments)
    loaded = load_cebab(tmp_path / "out")
    assert loaded.heads["sst2"](loaded.stack["cls"][:2]).argmax(axis=1).tolist() == [0, 1]
    assert loaded.heads["stars"](loaded.stack["cls"]).shape == (18, 5)
    pd.testing.assert_frame_equal(loaded.pairs, cebab.read_cebab(small_cebab).pairs)
    with pytest.raises(FileExistsError, match="choose another folder"):
        embed.main(arguments)


def test_tables_match_the_cached_ones_in_full(data_folder, birds, reviews):
    tables = {"cub100/samples": birds.samples, "cub100/concepts": birds.concepts}
    tables |= {f"cebab/{name}": reviews[name] for name in ("samples", "concepts", "pairs")}
    for name, table in tables.items():
        cached = (data_folder / "embeddings" / f"{name}.csv").read_text()
        assert table.to_csv(index=False).splitlines() == cached.splitlines(), name


def test_image_layers_match_the_cached_ones(data_folder, birds, download):
    download(models.IMAGE_MODEL)
    rows = np.arange(0, len(birds.samples), 250)
    stack, cached = embedding.image_layers(birds, rows), load_cub(data_folder).stack[rows]
    assert stack.names == cached.names
    for name in cached.names:
        assert_allclose(stack[name], cached[name], atol=2e-3 * abs(cached[name]).max())


def test_text_layer_and_head_match_the_cached_ones(data_folder, reviews, download):
    download(models.TEXT_MODEL)
    stack, head = embedding.text_layers(reviews.texts[::500])
    assert_allclose(stack["cls"], load_cebab(data_folder).stack["cls"][::500], atol=5e-3)
    with np.load(data_folder / "embeddings/cebab/head_sst2.npz") as cached:
        np.testing.assert_equal(head, dict(cached))


def test_refitted_cub_head_matches_the_cached_one(data_folder):
    cached = load_cub(data_folder)
    head = embedding.linear_head(cached.train["final"], cached.y_train, embedding.CUB_C)
    assert_allclose(head["weight"], cached.head[0], atol=0.01)
