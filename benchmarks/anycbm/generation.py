"""Steering distilgpt2's sentiment token by token, beside adding a difference of means.

Both are fitted on one block's tokens of CEBaB's reviews. The SST-2 DistilBERT judges the sampled
continuations, and their loss under the unsteered model measures what steering costs in fluency.
"""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.common.models import TEXT_MODEL, pretrained
from benchmarks.common.publishers.cebab import read_cebab
from skanycbm import AnyCBMRegressor, extract_layers

NAME, BLOCK = "distilbert/distilgpt2", "h.3"
PROMPTS = (
    "The food was",
    "I thought the place",
    "Our waiter",
    "We went there and",
    "The movie was",
    "My day has been",
    "This restaurant is",
    "Overall, it",
)
STRENGTHS = 2, 4, 8


class Sampler:
    def __init__(self, n_rounds, n_tokens):
        self.net = pretrained("AutoModelForCausalLM", NAME)
        self.tokenizer = pretrained("AutoTokenizer", NAME)
        self.judge = pretrained("AutoModelForSequenceClassification", TEXT_MODEL)
        self.judges_tokenizer = pretrained("AutoTokenizer", TEXT_MODEL)
        self.tokenizer.pad_token, self.n_tokens = self.tokenizer.eos_token, n_tokens
        self.prompts = self.tokenizer(
            list(PROMPTS) * n_rounds, padding=True, padding_side="left", return_tensors="pt"
        )

    @torch.no_grad()
    def measure(self, edit):
        """The share of positive continuations and their loss. All edits get the same seed."""
        torch.manual_seed(0)
        lengths = {"min_new_tokens": self.n_tokens, "max_new_tokens": self.n_tokens}
        with edit:
            ids = self.net.generate(
                **self.prompts,
                **lengths,
                do_sample=True,
                top_k=40,
                pad_token_id=self.tokenizer.eos_token_id,
            )
        mask = torch.nn.functional.pad(self.prompts["attention_mask"], (0, self.n_tokens), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        logits = self.net(ids, attention_mask=mask, position_ids=positions).logits
        new = logits[:, -self.n_tokens - 1 : -1].flatten(0, 1), ids[:, -self.n_tokens :].flatten()
        texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        verdicts = extract_layers(self.judge, texts, "classifier", tokenizer=self.judges_tokenizer)
        return verdicts["classifier"].argmax(1).mean(), torch.nn.functional.cross_entropy(
            *new
        ).item()


def adding(block, vector):
    def add(module, inputs, output):
        return (output[0] + vector, *output[1:]) if isinstance(output, tuple) else output + vector

    return block.register_forward_hook(add)


def with_peer(table):
    """Beside each of our rows, the peer's best share at no more loss, by interpolation."""
    for side in 1, -1:
        on_side = table["strength"] * side >= 0
        peer = table[on_side & (table["method"] != "attach")].sort_values("loss")
        ours = on_side & (table["method"] == "attach")
        best = side * (side * peer["positive"]).cummax()
        table.loc[ours, "peer_at_this_loss"] = np.interp(
            table.loc[ours, "loss"], peer["loss"], best, right=np.nan
        )
    return table


def draw(table):
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    ax = figure.subplots()
    for method, marker in ("attach", "o-"), ("difference of means", "s--"):
        rows = table[table["method"].isin([method, "none"])].sort_values("strength")
        ax.plot(rows["loss"], rows["positive"], marker, label=method)
    ax.set(xlabel="loss under the unsteered model", ylabel="share of positive continuations")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return figure


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    options = parser.parse_args(argv)
    cebab = read_cebab(options.data)
    sampler = Sampler(*(1, 2) if options.tiny else (20, 16))
    reviews = cebab.samples.query("split == 'train' and stars.isin([1, 2, 4, 5])")
    reviews = reviews.sample(12 if options.tiny else 1000, random_state=0)
    texts, body = [cebab.texts[row] for row in reviews.index], sampler.net.transformer
    concepts = {"positive": (reviews["stars"] > 3).to_numpy(bool)}
    stack = extract_layers(
        body, texts, BLOCK, tokenizer=sampler.tokenizer, pool="tokens", concepts=concepts
    )
    # GPT-2's first token has activations a hundred times the others'.
    stack = stack[stack.tokens["position"] > 0]
    linear = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
    model = AnyCBMRegressor(random_state=0, **linear).fit(stack)
    X, positive = stack[BLOCK], stack.concepts["positive"].to_numpy()
    difference = torch.tensor(X[positive].mean(axis=0) - X[~positive].mean(axis=0))
    lines = [("none", 0, *sampler.measure(nullcontext()))]
    strengths = STRENGTHS[:1] if options.tiny else STRENGTHS
    for strength in tqdm([side * s for s in strengths for side in (-1, 1)], disable=None):
        edit = model.attach(body, {"positive": strength > 0}, strength=abs(strength))
        lines.append(("attach", strength, *sampler.measure(edit)))
        # A token is read as half positive, so a correction moves it about half the difference.
        peer = adding(body.get_submodule(BLOCK), 0.6 * strength * difference)
        lines.append(("difference of means", 0.6 * strength, *sampler.measure(peer)))
    table = with_peer(pd.DataFrame(lines, columns=["method", "strength", "positive", "loss"]))
    report.publish("generation", table.sort_values(["method", "strength"]), draw(table), options)
    return table


if __name__ == "__main__":
    main()
