"""Make the CUB and CEBaB embeddings, black-box heads and tables from the publishers' files.

Run as ``python -m benchmarks.paper.embed DATA --out FOLDER``. It reads ``DATA/raw`` and writes
``FOLDER/embeddings``. Both pretrained models are downloaded from Hugging Face.
"""

import argparse
from pathlib import Path

from benchmarks.common.embedding import embed_cebab, embed_cub
from benchmarks.common.publishers import cebab, cub


def main(argv=None):
    archives = cub.ARCHIVES | {"cebab": cebab.ARCHIVE}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that holds raw/")
    parser.add_argument("--out", type=Path, required=True, help="may be DATA itself")
    parser.add_argument("--datasets", nargs="+", choices=archives, help="default: all in DATA/raw")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(argv)
    present = [name for name, file in archives.items() if (options.data / "raw" / file).is_file()]
    if not (names := options.datasets or present):
        parser.error(f"'{options.data / 'raw'}' holds none of {', '.join(archives.values())}")
    for name in names:
        if name == "cebab":
            embed_cebab(options.data, options.out, options.device)
        else:
            embed_cub(options.data, options.out, name, options.device)
        print(f"Wrote {options.out / 'embeddings' / name}")


if __name__ == "__main__":
    main()
