"""The paper's Table 1: does a detour through concepts cost the black box anything?

Run as ``python -m benchmarks.paper.table1 DATA``.
"""

from functools import partial

from benchmarks.common import command, report
from benchmarks.paper import tasks
from benchmarks.paper.methods import METHODS, Ours, measure

MEASURES = ["task_auc", "concept_auc", "task_accuracy"]


def main(argv=None):
    options = command.parse(__doc__, argv)
    methods = METHODS | {"AnyCBM, sequential": partial(Ours, training="sequential")}
    records = [
        {"dataset": task.title, "method": name} | measure(fit(task, seed), task, task.test)
        for task, seed in tasks.runs(options)
        for name, fit in methods.items()
    ]
    summary = report.summarise(records, ["dataset", "method"], MEASURES)
    report.publish("table1", summary, report.dots(summary, "dataset", MEASURES), options)


if __name__ == "__main__":
    main()
