"""CUB's birds with a watermark pasted anywhere, under a ResNet-50, as a shortcut to a hard task."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.utils import Bunch

from benchmarks.common.cached import cached_layers
from benchmarks.common.models import CONVOLUTIONAL_MODEL, pretrained
from benchmarks.common.token_rows import bird_files

LAYER = "encoder.stages.3"
N_BIRDS = 2000
TEXT, SIZE, OPACITY = "© PHOTO", 18, 210


def marked(picture, rng):
    """A copy with the mark, and the mark's left, top, right and bottom.

    It stays off the outer eighth, which the processor may crop.
    """
    font, layer = ImageFont.load_default(SIZE), Image.new("RGBA", picture.size)
    *_, width, height = font.getbbox(TEXT, stroke_width=1)
    margin = np.array(picture.size) // 8
    left, top = rng.integers(margin, np.array(picture.size) - margin - (width, height))
    look = {"fill": (255, 255, 255, OPACITY), "stroke_fill": (0, 0, 0, OPACITY), "stroke_width": 1}
    ImageDraw.Draw(layer).text((left, top), TEXT, font=font, **look)
    copy = Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")
    return copy, (left, top, left + width, top + height)


def versions(data, cache_folder):
    """Each bird without the mark and then with it. The class is whether its species is odd."""
    birds, paths = bird_files(data, cache_folder)
    rng, folder = np.random.default_rng(0), cache_folder / "cub100-marked"
    folder.mkdir(exist_ok=True)
    rows, inputs, boxes = np.sort(rng.permutation(len(paths))[:N_BIRDS]), [], []
    for row in rows:
        picture, box = marked(birds.image(row), rng)
        # Both versions are saved alike, so that compression tells nothing.
        for name, version in ("plain", birds.image(row)), ("marked", picture):
            inputs.append(folder / f"{row}-{name}.jpg")
            version.save(inputs[-1], quality=92)
        boxes.append(box)
    tokens = cached_layers(
        cache_folder / "watermark-patches",
        CONVOLUTIONAL_MODEL,
        inputs,
        LAYER,
        pool="tokens",
        dtype="float16",
        processor=pretrained("AutoImageProcessor", CONVOLUTIONAL_MODEL),
    )
    y = birds.samples["label"].to_numpy()[rows] % 2
    return Bunch(inputs=inputs, tokens=tokens, y=y, boxes=np.array(boxes))
