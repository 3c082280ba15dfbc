import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skanycbm import LayerStack

pa = pytest.importorskip("pyarrow")
X = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32) * [1, 1, 0, 1]
FAMILY = pd.DataFrame(X).add_prefix("dim_")


@pytest.mark.parametrize(
    "table",
    [
        FAMILY.astype({"dim_2": int}),
        FAMILY.convert_dtypes(),
        pa.table({"dim": list(X)}).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["a unit that is never active", "nullable floats", "Arrow's lists"],
)
def test_a_layer_opens_whole_whatever_its_types(table, tmp_path):
    table.assign(label=1).to_parquet(tmp_path / "layers.parquet")
    stack = LayerStack.open(tmp_path / "layers.parquet")
    assert stack.names == ["dim"]
    assert_array_equal(stack["dim"], X)
