"""An eraser attached after each block of a convolutional net, on coloured MNIST."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional

from benchmarks import coloured, command, report
from benchmarks.baselines import train
from skanycbm import ConceptEraser, extract_layers


def trained_net(seen, seed, n_epochs):
    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, 1), nn.BatchNorm2d(n_out), nn.ReLU())
        for n_in, n_out, stride in ((2, 16, 1), (16, 32, 2), (32, 64, 2))
    ]
    net = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))
    arrays = seen.images, torch.tensor(seen.y)
    train(net, lambda x, y: functional.cross_entropy(net(x), y), arrays, n_epochs, 128, 1e-3)
    return net.eval().requires_grad_(False)


def main(argv=None):
    options, records = command.parse(__doc__, argv, ["mnist"]), []
    for seed in options.seeds:
        task = coloured.load(options.data, seed)
        net, fit, test = trained_net(task.seen, seed, 1 if options.tiny else 2), task.fit, task.test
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
