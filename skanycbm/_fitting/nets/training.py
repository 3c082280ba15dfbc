"""The skorch training loop and its batches, without the defaults that do not suit a `fit`."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Real
from threading import RLock
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.helper import predefined_split

from skanycbm._data.examples import Examples
from skanycbm._data.folds import hold_out
from skanycbm._fitting.nets.modules import DecoderNet, EncoderNet, JointNet, Tensors
from skanycbm._fitting.nets.settings import Settings
from skanycbm._messages.progress import ProgressBar, progress
from skanycbm._numerics import blocks

History = list[dict[str, Any]]
Arrays = dict[str, np.ndarray]
Load = Callable[[np.ndarray], Arrays]
"""Reads some rows."""

WARM_UP = 0.15
"""The share of all steps over which the learning rate rises, before it falls along a cosine."""

_GENERATOR_LOCK = RLock()


def train(
    name: str,
    module: EncoderNet | DecoderNet | JointNet,
    loads: Sequence[Load],
    data: Examples,
    usual_epochs: float,
    settings: Settings,
    rng: np.random.Generator,
) -> History:
    """Train `module` in place on the rows that `loads` read, and return a record per epoch."""
    n_samples = len(data)
    weights = np.ones(n_samples) if data.weights is None else data.weights / data.weights.mean()

    def load(rows: np.ndarray) -> Arrays:
        arrays = {name: array for part in loads for name, array in part(rows).items()}
        return arrays | {"weights": weights[rows, None]}

    rows, split = np.arange(n_samples), None
    if settings.early_stopping:
        rows, held = hold_out(n_samples, settings.validation_fraction, data.groups, rng)
        if len(held) == 0:
            raise ValueError(
                "early_stopping needs rows to hold out, but X has 1 sample or 1 group with labels. "
                "Add some, or set early_stopping=False."
            )
        split = predefined_split(TrainingRows(load, held, settings.device))
    n_epochs = settings.n_epochs(n_samples, usual_epochs)
    batch_size = settings.rows_per_batch(n_samples)
    callbacks = _callbacks(settings, n_epochs, math.ceil(len(rows) / batch_size))
    with progress(name, settings.verbose, total=n_epochs, unit="epoch") as bar:
        net = _Net(
            module.float(),
            criterion=torch.nn.Identity,
            optimizer=_adamw,
            optimizer__weight_decay=0.0 if settings.alpha == "auto" else settings.alpha,
            optimizer__betas=(0.9, 0.99),
            optimizer__fused=torch.device(settings.device).type in ("cpu", "cuda"),
            lr=settings.learning_rate_init,
            max_epochs=n_epochs,
            batch_size=batch_size,
            iterator_train=Batches,
            iterator_train__shuffle=True,
            iterator_valid=Batches,
            train_split=split,
            callbacks=[("progress", _Progress(bar)), *callbacks],
            callbacks__print_log=None,
            device=settings.device,
            verbose=0,
        )
        net.fit(TrainingRows(load, rows, settings.device))
    if net.interrupt is not None:
        raise net.interrupt
    module.cpu().eval().zero_grad()
    return [
        {"net": name, "epoch": epoch["epoch"]}
        | {
            key: float(value)
            for key, value in epoch.items()
            if isinstance(value, Real) and key != "epoch" and not key.endswith(("_best", "_count"))
        }
        for epoch in net.history
    ]


@contextmanager
def seeded(rng: np.random.Generator, device: Any) -> Iterator[None]:
    """Seed weights, shuffling and dropout, and put torch's global state back afterwards.

    Threads share that state, so they take turns.
    """
    device, seed = torch.device(device), int(rng.integers(2**63))
    devices = [] if device.type == "cpu" else [device]
    kind = device.type if devices else "cuda"
    with (
        _GENERATOR_LOCK,
        torch.random.fork_rng(devices, device_type=kind),
        # A fit may be called from the block in which its embeddings were extracted.
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        # Undoing `torch.set_default_device` slows every call, so only where it is needed.
        nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"),
    ):
        # torch.manual_seed would also reseed devices that fork_rng does not restore.
        torch.default_generator.manual_seed(seed)
        if devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


class TrainingRows(torch.utils.data.Dataset):
    """Named float32 arrays that `load` reads by row; held on the device if they are small."""

    def __init__(self, load: Load, rows: np.ndarray, device: Any) -> None:
        self.load, self.rows, self.device = load, rows, device
        self.width = sum(array.size for array in load(rows[:1]).values())
        self.held = self._read(rows) if len(rows) * self.width <= blocks.MEMORY_SIZE else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[Tensors, Tensors]:
        """One row, for callbacks that walk the data set."""
        row = self.take(torch.tensor([position]))
        return _as_batch({name: values[0] for name, values in row.items()})

    def _read(self, rows: np.ndarray) -> Tensors:
        return {
            name: torch.as_tensor(np.ascontiguousarray(array, np.float32), device=self.device)
            for name, array in self.load(rows).items()
        }

    def take(self, positions: torch.Tensor) -> Tensors:
        if self.held is None:
            return self._read(self.rows[positions.numpy()])
        positions = positions.to(self.device)
        return {name: values.index_select(0, positions) for name, values in self.held.items()}


class Batches:
    """One epoch of batches, gathered a block of rows at a time."""

    def __init__(self, dataset: TrainingRows, batch_size: int, shuffle: bool = False) -> None:
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensors, Tensors]]:
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.dataset))
        # Batches of nearly equal size, since a last batch of a few rows gives a wild step.
        batches = order.tensor_split(len(self))
        per_block = blocks.block_length(self.dataset.width * self.batch_size)
        for start in range(0, len(batches), per_block):
            block = batches[start : start + per_block]
            sizes = [len(batch) for batch in block]
            parts = {k: v.split(sizes) for k, v in self.dataset.take(torch.cat(block)).items()}
            for index in range(len(block)):
                yield _as_batch({name: part[index] for name, part in parts.items()})


def _as_batch(tensors: Tensors) -> tuple[Tensors, Tensors]:
    """Part a module's arguments from what only its loss sees."""
    return {name: tensors.pop(name) for name in ("inputs", "truth") if name in tensors}, tensors


class _Net(NeuralNet):
    """Takes its loss from the module, and lets Ctrl-C through."""

    interrupt: KeyboardInterrupt | None = None
    stopped_early = False

    def get_loss(self, y_pred: torch.Tensor, y_true: Tensors, **_: Any) -> torch.Tensor:
        return self.module_.loss(y_pred, y_true)

    def fit_loop(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            # skorch swallows every KeyboardInterrupt, because EarlyStopping raises one to stop.
            self.interrupt = None if self.stopped_early else interrupt
            raise


def _announce_stop(stopper: EarlyStopping) -> None:
    """Make a stopper tell its net that the KeyboardInterrupt is its own."""
    on_epoch_end = stopper.on_epoch_end

    def announcing(net: _Net, **kwargs: Any) -> None:
        net.stopped_early = True
        on_epoch_end(net, **kwargs)
        net.stopped_early = False

    stopper.on_epoch_end = announcing


def _adamw(groups: list[dict[str, Any]], **options: Any) -> torch.optim.AdamW:
    """AdamW whose last group holds the weights that decay; biases and norms' gains do not."""
    (parameters,) = (group["params"] for group in groups)
    exempt, decaying = [p for p in parameters if p.ndim < 2], [p for p in parameters if p.ndim > 1]
    groups = [{"params": exempt, "weight_decay": 0.0}, {"params": decaying}]
    return torch.optim.AdamW(groups, **options)


class _Progress(Callback):
    def __init__(self, bar: ProgressBar) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        loss = net.history[-1, "train_loss"]
        if not math.isfinite(loss):
            raise ValueError(
                f"Training diverged: the loss is {loss}. Use a smaller learning_rate_init."
            )
        self.bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
        self.bar.update()


class _AutoDecay(Callback):
    """Weight decay in proportion to the share of the loss that the last epoch left unexplained.

    A penalty should grow with the noise: noisy labels need a strong one, which would blur clean
    ones. It is set per epoch and not per step, so that fewer rows get more of it.
    """

    def __init__(self, n_batches: int) -> None:
        self.n_batches = n_batches

    def on_epoch_begin(self, net: NeuralNet, dataset_train: TrainingRows, **_: Any) -> None:
        module, unexplained = net.module_, 1.0
        if len(net.history) > 1:
            start, last = net.history[0, "batches", 0, "train_loss"], net.history[-2, "train_loss"]
            unexplained = min((last - module.floor) / max(start - module.floor, 1e-12), 1)
        # A few rows are soon memorised, and then their loss says nothing of the noise.
        least = min(60 / len(dataset_train), 0.15)
        per_epoch = module.decay * max(module.noise_weight * unexplained, least)
        # AdamW multiplies its decay by the learning rate.
        weights = net.optimizer_.param_groups[-1]
        weights["weight_decay"] = per_epoch / (max(self.n_batches, 8) * net.lr)


def _callbacks(settings: Settings, n_epochs: int, n_batches: int) -> list[Any]:
    n_steps = n_epochs * n_batches

    def rate(step: int) -> float:
        rising = (step + 1) / (WARM_UP * n_steps + 1)
        falling = (step / n_steps - WARM_UP) / (1 - WARM_UP)
        return min(rising, (1 + math.cos(math.pi * max(falling, 0))) / 2)

    callbacks = list(copy.deepcopy(settings.callbacks or []))
    bare = [entry[-1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
    if not any(isinstance(callback, LRScheduler) for callback in bare):
        schedule = LRScheduler("LambdaLR", lr_lambda=rate, step_every="batch", event_name=None)
        callbacks.append(("one_cycle", schedule))
    if settings.alpha == "auto":
        callbacks.append(("auto_decay", _AutoDecay(n_batches)))
    if settings.early_stopping:
        stopper = EarlyStopping(
            patience=settings.n_iter_no_change, threshold=settings.tol, load_best=True
        )
        callbacks.append(("validation_stop", stopper))
        bare.append(stopper)
    for callback in bare:
        if isinstance(callback, EarlyStopping):
            _announce_stop(callback)
    return callbacks
