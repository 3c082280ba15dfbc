"""An eraser attached after each block of a convolutional net, on coloured MNIST."""

from contextlib import nullcontext

from benchmarks.common import command, report
from benchmarks.shortcuts import coloured
from skanycbm import ConceptEraser, extract_layers


def main(argv=None):
    options, records = command.parse(__doc__, argv, ["mnist"]), []
    for seed in options.seeds:
        task = coloured.load(options.data, seed)
        net = coloured.convolutional_net(task.seen, seed, 1 if options.tiny else 2)
        fit, test = task.fit, task.test
        stack = extract_layers(net, fit.images.split(500), ["0", "1", "2"], concepts=fit.colours)
        for layer in None, *stack.names:
            with (
                nullcontext()
                if layer is None
                else ConceptEraser(layer=layer).fit(stack, fit.y).attach(net)
            ):
                scores = coloured.scores(net(test.images).argmax(1).numpy(), test)
            place = "nowhere" if layer is None else f"block {int(layer) + 1}"
            records.append({"erased_after": place, "accuracy": scores[0], "worst_group": scores[1]})
    summary = report.summarise(records, "erased_after", ["accuracy", "worst_group"])
    report.publish("erasing_by_depth", summary, None, options, digits=1)
    return summary


if __name__ == "__main__":
    main()
