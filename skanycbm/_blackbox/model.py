"""A model is something to run: inputs go in, and named outputs come out. It needs no torch."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from skanycbm._blackbox.running.functions import run_function
from skanycbm._blackbox.running.outputs import TASKS, Hints, Run, Scores, read_outputs, task_of
from skanycbm._data.containers import plain
from skanycbm._messages.arguments import COUNT, JOBS, VERBOSE, check_option, check_value, is_auto
from skanycbm._messages.wording import brief, parameter
from skanycbm._numerics.backend import is_module


@dataclass(frozen=True, eq=False)
class Model:
    """A torch `module`, with its `tokenizer` or `processor` if it has one, or else a `function`."""

    name: str
    module: Any = None
    tokenizer: Any = None
    processor: Any = None
    function: Callable[[Any], Any] | None = None
    hints: Hints = Hints()  # noqa: RUF009 - A named tuple cannot change.
    batch_size: int | None = None
    max_length: int | None = None
    n_jobs: int | None = None
    verbose: bool | None = None
    count: Callable[[int], None] | None = None
    """Is told the size of each batch that a module runs, including any that it runs again."""

    @cached_property
    def tokenising(self) -> Any:
        """The `Tokenising` of a model of texts, and None for any other."""
        if self.tokenizer is None:
            return None
        from skanycbm._blackbox.network.tokenising import Tokenising

        return Tokenising(self.tokenizer, self.module, self.max_length)

    def run(self, inputs: Any) -> Run:
        return read_outputs(*self.scores(inputs), self.hints)

    def scores(self, inputs: Any) -> tuple[Scores, np.ndarray]:
        """Each input's scores and key. Inputs that the model would read alike run once."""
        inputs = plain(inputs)
        if self.function is not None:
            return run_function(self.function, inputs, self.batch_size, self.n_jobs, self.verbose)
        from skanycbm._blackbox.running.networks import run_network

        return run_network(self, inputs)


def as_model(
    net: Any,
    *,
    tokenizer: Any = None,
    processor: Any = None,
    classes: Any = None,
    task: str | None = None,
    y: Any = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    device: Any = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Model:
    """Whatever the user has, as a `Model`. Of a `Model`, the options that are given are replaced.

    `y` serves only to tell the task. A module that is not on `device` is copied there.
    """
    task = None if is_auto(task) else task
    if task is not None:
        check_option("task", task, TASKS)
    check_value("batch_size", batch_size, COUNT.or_none())
    check_value("max_length", max_length, COUNT.or_none())
    check_value("n_jobs", n_jobs, JOBS)
    check_value("verbose", verbose, VERBOSE)
    if isinstance(classes, str):
        raise TypeError(parameter("classes", classes) + " is one name. Pass a list of names.")
    model = _model_of(net, device)
    hints = _given(task=task, classes=None if classes is None else list(classes), of_y=task_of(y))
    options = _given(
        tokenizer=tokenizer,
        processor=processor,
        batch_size=batch_size,
        max_length=max_length,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    model = replace(model, hints=model.hints._replace(**hints), **options)
    if model.module is not None:
        from skanycbm._blackbox.running.networks import check_reader, on_device

        check_reader(model.tokenizer, model.processor, model.max_length)
        return replace(model, module=on_device(model.module, device))
    for argument in "tokenizer", "processor", "max_length":
        if argument in options:
            raise ValueError(
                parameter(argument) + f" is for a torch model, and {model.name} takes the inputs "
                "as they are. Leave it out."
            )
    return model


def load_model(name: Any, argument: str, device: Any, **options: Any) -> Model:
    """A classifier from the Hub or a folder. `options` are those of `load_classifier`."""
    from skanycbm._blackbox.network.hub import load_classifier
    from skanycbm._blackbox.running.networks import on_device

    network, reader = load_classifier(os.path.expanduser(name), argument, **options)  # noqa: PTH111
    return _of_network(on_device(network, device, in_place=True), reader)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _model_of(net: Any, device: Any) -> Model:
    if isinstance(net, Model):
        return net
    if isinstance(net, str | os.PathLike):
        return load_model(net, "net", device)
    if isinstance(net, tuple | list) and len(net) == 2 and is_module(net[0]):
        return _of_network(*net)
    if is_module(getattr(net, "model", None)) and hasattr(net, "tokenizer"):
        from skanycbm._blackbox.network.huggingface import parts_of

        if (parts := parts_of(net)) is not None:
            network, reader, task, max_length = parts
            model = _of_network(network, reader)
            hints = model.hints._replace(stated=task or model.hints.stated)
            return replace(model, hints=hints, max_length=max_length)
    if is_module(net):
        return _of_network(net, None)
    if hasattr(net, "predict_proba") or hasattr(net, "predict"):
        return _of_estimator(net)
    if callable(net):
        name = getattr(net, "__name__", "")
        return Model(name if name.isidentifier() else "the model", function=net)
    raise TypeError(
        f"net={brief(net, 60)} is not a model. Pass a torch module, a name on the Hugging Face Hub "
        "or a folder, a pipeline, a function from a list of inputs to their outputs, or an object "
        "with predict_proba or predict."
    )


def _of_network(network: Any, reader: Any) -> Model:
    from skanycbm._blackbox.network import huggingface

    kind = "tokenizer" if huggingface.is_tokenizer(reader) else "processor"
    return Model(
        huggingface.name_of(network),
        network,
        hints=Hints(
            stated=huggingface.task_of(network),
            names=huggingface.class_names(network),
            is_network=True,
            is_checkpoint=huggingface.classifier_in(network) is not None,
        ),
        **{kind: reader},
    )


def _of_estimator(estimator: Any) -> Model:
    """Its calls cost little beside their checks, so its batches are large."""
    has_proba, classes = hasattr(estimator, "predict_proba"), getattr(estimator, "classes_", [])
    is_regression = hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)
    # With several targets, scikit-learn has a list of classes for each.
    has_one_target = len(classes) > 0 and np.ndim(classes[0]) == 0
    hints = Hints(
        stated="regression" if is_regression else None,
        names=np.asarray(classes).tolist() if has_one_target else None,
        is_classifier=has_proba or len(classes) > 0,
    )
    function = estimator.predict_proba if has_proba else estimator.predict
    return Model(type(estimator).__name__, function=function, hints=hints, batch_size=512)
