import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SKANYCBM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SKANYCBM_DATA to a folder with raw/ and embeddings/")
    return Path(folder)
