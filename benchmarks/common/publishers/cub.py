"""CUB-200-2011 (Wah et al. 2011), or a subset of it in the same layout, read without unpacking."""

import io
import tarfile

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common.publishers import raw_file

ARCHIVES = {"cub100": "CUB_200_2011-subset.tgz", "cub200": "CUB_200_2011.tgz"}
"""Each embedding folder's archive under ``DATA/raw``."""

ROOT = "CUB_200_2011/"
PER_IMAGE = ROOT + "attributes/image_attribute_labels.txt"
NOT_VISIBLE = 1

SUBSET_SIDE = 227
"""CUB-100's pictures are the bounding boxes, resized to this."""


def part_places(folder):
    """Each visible `part` of each `image_id`, at `x` and `y` as shares of the bounding box."""

    def table(name, columns):
        return pd.read_csv(folder / name, sep=r"\s+", names=columns)

    lines = (folder / "parts.txt").read_text().splitlines()
    names = {int(line.split()[0]): line.split()[-1] for line in lines}
    boxes = table("bounding_boxes.txt.gz", ["image_id", "left", "top", "width", "height"])
    points = table("part_locs.txt.gz", ["image_id", "part", "x", "y", "is_visible"])
    points = points[points["is_visible"] == 1].merge(boxes)
    return points[["image_id"]].assign(
        part=points["part"].map(names),
        x=(points["x"] - points["left"]) / points["width"],
        y=(points["y"] - points["top"]) / points["height"],
    )


def part_of(attribute):
    """As in "tail", from ``has_upper_tail_color::grey``. Some attributes name no marked part."""
    return attribute.partition("::")[0].split("_")[-2].replace("bill", "beak")


class Cub:
    """The archive's tables, and its images, which stay compressed in memory until asked for.

    `samples` has `image_id`, `split`, `label` and `species`. `concepts` gives each image those of
    its species: the attributes seen at least half the time, kept if ten species or more have them.
    """

    def __init__(self, archive):
        self.archive = archive
        # One pass, because every backward seek in a gzip stream starts again from its first byte.
        with tarfile.open(archive, "r|gz") as tar:
            self.files = {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
        self.paths = self._by_id(ROOT + "images.txt")
        ids = self.paths.index
        classes = self._by_id(ROOT + "image_class_labels.txt")[ids]
        is_train = self._by_id(ROOT + "train_test_split.txt")[ids] == 1
        species = self._by_id(ROOT + "classes.txt")[classes].str.split(".", n=1).str[1]
        self.samples = pd.DataFrame(
            {
                "image_id": ids,
                "split": np.where(is_train, "train", "test"),
                "label": np.unique(classes, return_inverse=True)[1],
                "species": species.to_numpy(),
            }
        )
        # The official archive keeps this one file beside its folder.
        self.attributes = self._by_id("attributes.txt")
        percent = self._table(ROOT + "attributes/class_attribute_labels_continuous.txt")
        typical = (percent >= 50).astype(int).set_axis(self.attributes.to_list(), axis=1)
        self.concepts = typical.loc[classes - 1, typical.sum() >= 10].reset_index(drop=True)

    def concepts_per_image(self):
        """The crowd workers' own labels, blank where they saw no such part; None if absent."""
        if PER_IMAGE not in self.files:
            return None
        # Some lines have a sixth field. The first four are in place on all of them.
        fields = ["image", "attribute", "present", "certainty"]
        votes = self._table(PER_IMAGE, usecols=range(4), names=fields)
        votes["present"] = votes["present"].astype("Int8").mask(votes["certainty"] == NOT_VISIBLE)
        table = votes.pivot(index="image", columns="attribute", values="present")
        table = table.rename(columns=self.attributes).rename_axis(columns=None)
        return table.loc[self.paths.index, self.concepts.columns].reset_index(drop=True)

    def image(self, row):
        """The image of one row of `samples`, in RGB even if its file is greyscale."""
        return Image.open(self._open(f"{ROOT}images/{self.paths.iloc[row]}")).convert("RGB")

    def unpack(self, rows, folder):
        """Write those rows' files, and give their paths."""
        paths = [folder / f"{row}.jpg" for row in rows]
        for row, path in zip(rows, paths, strict=True):
            path.write_bytes(self.files[f"{ROOT}images/{self.paths.iloc[row]}"])
        return paths

    def _open(self, name):
        if name not in self.files:
            raise ValueError(f"'{self.archive}' has no '{name}'. Use the archive as published.")
        return io.BytesIO(self.files[name])

    def _table(self, name, **options):
        return pd.read_csv(self._open(name), sep=r"\s+", header=None, **options)

    def _by_id(self, name):
        return self._table(name, index_col=0)[1]


def read_cub(data, name="cub100"):
    return Cub(raw_file(data, ARCHIVES[name]))
