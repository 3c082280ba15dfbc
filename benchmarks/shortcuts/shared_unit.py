"""What the eraser gains by not standardising a layer's features, when they share a unit.

The rule was chosen on the coloured MNIST networks of seeds 0 to 4. Scores are on the validation
rows of other networks.
"""

from unittest import mock

from tqdm.auto import tqdm

from benchmarks.common import command, planted, report
from benchmarks.shortcuts import coloured
from benchmarks.shortcuts.aspects import food_against_service
from skanycbm import ConceptEraser
from skanycbm._numerics.solvers import erasure

FIRST_SEED = 100


def convolutional(data, seed):
    task = coloured.load(data, seed)
    net = coloured.convolutional_net(task.seen, seed, n_epochs=1)
    for part in task.fit, task.validation:
        part.X = net[:-1](part.images).numpy()
    task.head = net[-1].weight.numpy(), net[-1].bias.numpy()
    return task


def tasks(options, seed):
    yield "MNIST, MLP, 95%", coloured.load(options.data, seed)
    if not options.tiny:
        yield "MNIST, MLP, 99%", coloured.load(options.data, seed, agreement=0.99)
        yield "MNIST, convolutional", convolutional(options.data, seed)
        yield "CEBaB", food_against_service(options.data, seed)
        yield "planted phrase", planted.load(options.data, options.cache, seed)


def worst_group(task):
    fit, new = task.fit, task.validation
    erased = ConceptEraser().fit(fit.X, fit.y, concepts=fit.colours).transform(new.X)
    return coloured.worst_group(task.head, erased, new)


def main(argv=None):
    options, records = command.parse(__doc__, argv, ["mnist"]), []
    for seed in tqdm(options.seeds, disable=None):
        for name, task in tasks(options, FIRST_SEED + seed):
            worst = worst_group(task)
            with mock.patch.object(erasure, "SHARED_UNIT", 0):
                gain = worst - worst_group(task)
            records.append({"task": name, "worst_group": worst, "gain": gain})
    summary = report.summarise(records, "task", ["worst_group", "gain"])
    report.publish("shared_unit", summary, None, options, digits=1)
    return summary


if __name__ == "__main__":
    main()
