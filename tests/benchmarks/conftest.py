"""Small made-up data sets in the publishers' layouts."""

import gzip
import io
import tarfile

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits


def idx_bytes(values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    return gzip.compress(header + values.astype(np.uint8).tobytes())


@pytest.fixture
def mnist_folder(tmp_path):
    """scikit-learn's 8 × 8 digits as idx files: 1,000 to train on and 797 to test."""
    folder = tmp_path / "data" / "raw" / "mnist"
    folder.mkdir(parents=True)
    digits = load_digits()
    for prefix, rows in {"train": slice(1000), "t10k": slice(1000, None)}.items():
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(idx_bytes(digits.images[rows] * 15))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(idx_bytes(digits.target[rows]))
    return tmp_path / "data"


def lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()


def jpeg(species, mode):
    """Each species has a colour of its own."""
    image = Image.new("RGB", (40, 30), [(220, 30, 30), (30, 220, 30), (30, 30, 220)][species - 1])
    content = io.BytesIO()
    image.convert(mode).save(content, "JPEG")
    return content.getvalue()


@pytest.fixture
def official_cub(tmp_path):
    """An archive with the official one's quirks: twelve images, of 3 species among 30.

    Species take turns at having attributes 1, 2 and 3, so ten have each. Nine have attribute 4.
    Image 1 is greyscale. Image 2's labels have a sixth field, and its attribute 3 was not visible.
    """
    species = {image: (image - 1) // 4 + 1 for image in range(1, 13)}
    paths = {image: f"{kind:03}.Bird_{kind}/{image}.jpg" for image, kind in species.items()}
    percent = [[*np.roll([50.0, 49.9, 0.0], row), 80.0 * (row < 9)] for row in range(30)]
    votes = [
        [image, attribute, int(attribute == kind), 1 if (image, attribute) == (2, 3) else 4]
        + ([0, 1.509] if image == 2 else [27.708])
        for image, kind in species.items()
        for attribute in range(1, 5)
    ]
    files = {
        "images.txt": lines(paths.items()),
        "image_class_labels.txt": lines(species.items()),
        "train_test_split.txt": lines((image, 1 - image % 2) for image in species),
        "classes.txt": lines((kind, f"{kind:03}.Bird_{kind}") for kind in range(1, 31)),
        "attributes/class_attribute_labels_continuous.txt": lines(percent),
        "attributes/image_attribute_labels.txt": lines(votes),
    }
    for image in reversed(species):
        files[f"images/{paths[image]}"] = jpeg(species[image], "L" if image == 1 else "RGB")
    files = {f"CUB_200_2011/{name}": content for name, content in files.items()}
    names = ["has_wing_color::red", "has_wing_color::green", "has_size::small", "has_size::large"]
    files["attributes.txt"] = lines(enumerate(names, start=1))
    archive = tmp_path / "data" / "raw" / "CUB_200_2011.tgz"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive


@pytest.fixture
def download():
    """Fetches a pretrained model, or skips the test."""
    transformers = pytest.importorskip("transformers")

    def fetch(name):
        try:
            transformers.AutoModel.from_pretrained(name)
        except OSError as error:
            pytest.skip(f"needs to download {name}: {error}")

    return fetch
