"""Overcomplete's dictionaries (Fel et al. 2025), each a function from rows to ways of scoring rows.

Install it with ``pip install --no-deps overcomplete einops``. Its top module, which imports
torchvision, timm and OpenCV for its demos, is never run.
"""

import sys
from importlib.util import find_spec, module_from_spec
from itertools import product

import numpy as np
import torch

sys.modules.setdefault("overcomplete", module_from_spec(find_spec("overcomplete")))

BATCH_SIZE = 256


def _levelled(rows, mean):
    """Centred and of one length, as ours are."""
    rows = torch.from_numpy(np.asarray(rows, np.float32) - mean)
    return torch.nn.functional.normalize(rows) * rows.shape[1] ** 0.5


def _sample(layer, rows, count, rng):
    drawn = np.asarray(layer[np.sort(rng.permutation(rows)[:count])], np.float32)
    mean = drawn.mean(axis=0)
    return _levelled(rng.permutation(drawn), mean), mean


def _by_cosine(directions, mean):
    return lambda block: (_levelled(block, mean) @ directions.T).numpy()


def top_k_autoencoder(layer, rows, n_concepts, seed, top_k, rate, n_steps):
    from overcomplete.sae import TopKSAE, train_sae

    torch.manual_seed(seed)
    data, mean = _sample(layer, rows, n_steps * BATCH_SIZE, np.random.default_rng(seed))
    batches = (data.split(BATCH_SIZE) * n_steps)[:n_steps]
    model = TopKSAE(data.shape[1], n_concepts, top_k=top_k)
    optimiser = torch.optim.Adam(model.parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)

    def loss(x, rebuilt, *_):
        return (x - rebuilt).square().mean()

    train_sae(model, batches, loss, optimiser, schedule, nb_epochs=1, monitoring=0)
    model.eval().requires_grad_(False)
    return {
        "codes": lambda block: model.encode(_levelled(block, mean))[1].numpy(),
        "before top-k": lambda block: model.encode(_levelled(block, mean))[0].numpy(),
        "cosines": _by_cosine(model.get_dictionary().detach(), mean),
    }


def semi_nmf(layer, rows, n_concepts, seed, n_rows, n_steps):
    from overcomplete.optimization import SemiNMF

    torch.manual_seed(seed)
    data, mean = _sample(layer, rows, n_rows, np.random.default_rng(seed))
    model = SemiNMF(n_concepts)
    model.fit(data, max_iter=n_steps)
    return {"cosines": _by_cosine(model.get_dictionary(), mean)}


def random_directions(layer, rows, n_concepts, seed):
    rng = np.random.default_rng(seed)
    mean = _sample(layer, rows, 4096, rng)[1]
    directions = rng.normal(size=(n_concepts, len(mean))).astype(np.float32)
    return {"cosines": _by_cosine(torch.from_numpy(directions), mean)}


SETTINGS = [
    *(
        (top_k_autoencoder, {"top_k": top_k, "rate": rate, "n_steps": n_steps})
        for top_k, rate, n_steps in product((2, 8, 32), (0.003, 0.02), (100, 400, 1600))
    ),
    *((top_k_autoencoder, {"top_k": top_k, "rate": 0.003, "n_steps": 6400}) for top_k in (2, 8)),
    *(
        (semi_nmf, {"n_rows": n_rows, "n_steps": n_steps})
        for n_rows, n_steps in [(4096, 10), (4096, 100), (16_384, 10), (16_384, 100), (16_384, 500)]
    ),
    (random_directions, {}),
]
