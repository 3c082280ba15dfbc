import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from skanycbm._blackbox.model import as_model
from skanycbm._blackbox.running.outputs import RowsError


@torch.no_grad()
def logits_alone(net, tokenizer, texts, **options):
    return torch.cat([net(**tokenizer(t, return_tensors="pt", **options)).logits for t in texts])


def test_a_checkpoint_runs_in_every_form(transformers, tiny, tokenizer, corpus, tmp_path):
    net, texts = tiny("bert"), corpus.texts
    net.config.id2label = {0: "bad", 1: "good"}
    net.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-classification", net, tokenizer=tokenizer)
    wanted = logits_alone(net, tokenizer, texts).softmax(1)
    wrapped = nn.DataParallel(net), tokenizer
    for form in (net, tokenizer), tmp_path, pipeline, as_model(net, tokenizer=tokenizer), wrapped:
        run = as_model(form).run(texts)
        np.testing.assert_allclose(run.outputs, wanted, atol=1e-5)
        assert (run.names, run.task) == (["bad", "good"], "classification")


def test_the_configuration_tells_the_task(tiny, tokenizer, corpus):
    net, texts = tiny("bert"), corpus.texts[:5]
    logits = logits_alone(net, tokenizer, texts)
    for problem, wanted in ("multi_label_classification", logits.sigmoid()), ("regression", logits):
        net.config.problem_type = problem
        np.testing.assert_allclose(as_model((net, tokenizer)).run(texts).outputs, wanted, atol=1e-5)
    net.config.problem_type, net.config.num_labels, net.classifier = None, 1, nn.Linear(16, 1)
    assert as_model((net, tokenizer)).run(texts)[1:3] == (["score"], "regression")
    assert as_model((net, tokenizer), classes=["no", "yes"]).run(texts).task == "classification"


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("pair", [False, True])
def test_a_long_text_is_cut_as_its_tokenizer_cuts_it(
    tiny, tokenizer, corpus, side, pair, monkeypatch
):
    monkeypatch.setattr(tokenizer, "truncation_side", side)
    net, long = tiny("bert"), " ".join(corpus.texts * 5)
    texts = [long, f"cold {long}", f"{long} cold"]
    texts = [("good soup", text) for text in texts] if pair else texts
    run = as_model((net, tokenizer), max_length=9).run(texts)
    wanted = logits_alone(net, tokenizer, [[text] for text in texts], truncation=True, max_length=9)
    np.testing.assert_allclose(run.outputs, wanted.softmax(1), atol=1e-5)
    assert (run.keys[1:] == run.keys[0]).tolist() == [side == "left", side == "right"]


@pytest.mark.parametrize(
    ("end", "n_outputs", "task"),
    [
        (nn.Identity(), 3, "classification"),
        (nn.Softmax(1), 3, "classification"),
        (nn.LogSoftmax(1), 3, "classification"),
        (nn.Sigmoid(), 3, "multilabel"),
        (nn.Sigmoid(), 1, "classification"),
    ],
)
def test_a_bare_network_gets_one_link(end, n_outputs, task):
    rows, linear = np.random.default_rng(0).random((9, 3)), nn.Linear(3, n_outputs, bias=False)
    linear.weight.data = torch.eye(3)[:n_outputs]  # Its logits look like probabilities.
    logits = torch.tensor(rows[:, :n_outputs])
    wanted = logits.sigmoid() if isinstance(end, nn.Sigmoid) else logits.softmax(1)
    run = as_model(nn.Sequential(linear, end)).run(rows)
    np.testing.assert_allclose(run.outputs[:, -n_outputs:], wanted, atol=1e-6)
    assert run.task == task


def test_a_bare_network_of_one_output_needs_a_task():
    with pytest.raises(ValueError, match="task='regression'"):
        as_model(nn.Linear(3, 1)).run(np.eye(3))


class Viewing(nn.Module):
    """Its `view` fails where the channels lie last in memory."""

    def __init__(self):
        super().__init__()
        self.convolution, self.head, self.sizes = nn.Conv2d(3, 2, 2), nn.Linear(18, 2), []

    def forward(self, pixels):
        scores = self.head(self.convolution(pixels).view(len(pixels), -1))
        self.sizes.append(len(pixels))
        return scores


def test_pictures_that_are_cropped_alike_run_once():
    def processor(picture):
        return torch.tensor(np.array(picture)[:4, :4] / 255).permute(2, 0, 1)

    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    pixels[5, :4] = pixels[0, :4]
    net, pictures = Viewing(), [*map(Image.fromarray, pixels)]
    run = as_model(net, processor=processor).run(pictures)
    assert run.keys[5] == run.keys[0]
    assert net.sizes[0] == len(set(run.keys)) == 5
    wanted = net(torch.stack([*map(processor, pictures)]).float()).softmax(1).detach()
    np.testing.assert_allclose(run.outputs, wanted, atol=1e-6)
    assert net.training
    assert net.convolution.weight.is_contiguous()


def test_a_failing_network_names_its_row():
    net = nn.Sequential(nn.EmbeddingBag(5, 2))
    with pytest.raises(RowsError, match="On row 2, the model raised"):
        as_model(net).run(np.array([[1, 2], [2, 3], [4, 9]]))


def test_a_network_that_is_random_in_eval_mode_is_refused():
    net = nn.Linear(3, 2)
    net.register_forward_hook(lambda _, __, output: output + torch.randn_like(output))
    with pytest.raises(ValueError, match="other numbers each time"):
        as_model(net).run(np.eye(3))


def test_a_mean_of_sigmoids_gets_no_second_sigmoid():
    net, rows = nn.Linear(3, 1), torch.eye(3)
    net.register_forward_hook(lambda _, __, logit: (logit.sigmoid() + (2 * logit).sigmoid()) / 2)
    run = as_model(net, classes=["no", "yes"]).run(rows)
    np.testing.assert_allclose(run.outputs[:, 1:], net(rows).detach(), atol=1e-6)


def test_a_text_without_tokens_names_its_row(tiny, tokenizer):
    bare = copy.deepcopy(tokenizer)
    bare.backend_tokenizer.post_processor = None
    with pytest.raises(RowsError, match="On row 1, the text has no tokens"):
        as_model((tiny("bert"), bare)).run(["good", ""])


def test_a_large_batch_size_keeps_the_small_passes_of_pictures():
    net, sizes = nn.Sequential(nn.Conv2d(3, 2, 448, 448), nn.Flatten()), []
    net.register_forward_hook(lambda _, __, scores: sizes.append(len(scores)))
    n_pictures = torch.get_num_threads() + 2
    as_model(net, batch_size=512).run(torch.randn(n_pictures, 3, 448, 448))
    assert max(sizes) < n_pictures
