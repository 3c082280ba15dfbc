"""Probe, correct and audit a small even/odd network, and then explain, fix and check a shortcut."""

import argparse
import shlex
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.model_selection import GridSearchCV

from skanycbm._anycbm.audit.study import audit
from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.curve.study import intervention_curve
from skanycbm._cli.material import add_server_options, serve
from skanycbm._cli.teach import print_verdicts
from skanycbm._data.files.workspace import check_writable
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary.estimator import ConceptDictionary
from skanycbm._editing.checking.study import check_model
from skanycbm._editing.edits.kinds import Paste
from skanycbm._editing.fixing.study import fix_model
from skanycbm._explain.function import explain_model
from skanycbm._pages.review.session import review
from skanycbm._pages.teach.session import teach
from skanycbm._probing.layers.study import probe_layers
from skanycbm._probing.scorer import concept_scorer
from skanycbm._shortcuts.eraser.estimator import ConceptEraser
from skanycbm._shortcuts.finding.result import Shortcuts
from skanycbm._shortcuts.finding.study import find_shortcuts
from skanycbm.datasets import load_even_odd

SHAPES = {
    "closed loop": [0, 6, 8, 9],
    "strokes::straight": [1, 2, 4, 5, 7],
    "strokes::curved": [0, 2, 3, 5, 6, 8, 9],
}
N_STEPS, BATCH_SIZE, N_PICTURES = 40, 64, 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("skanycbm-demo"),
        metavar="DIR",
        help="the folder for the reports or the answers (default: %(default)s)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--review", action="store_true", help="open the page for correcting predictions instead")
    add("--teach", action="store_true", help="open the page for teaching concepts instead")
    add_server_options(parser)


def run(options: argparse.Namespace) -> None:
    check_writable(options.out / "probing.html")
    print("Training a black box on scikit-learn's digits, and caching its layers...")
    data = load_even_odd()
    if options.review:
        _review(options, data)
    elif options.teach:
        _teach(options, data)
    else:
        _tour(options, data)


def _tour(options: argparse.Namespace, data: Any) -> None:
    train, test, y = data.train, data.test, data.y_test

    print("\n1. Which layers encode the digit, which the network was never told?")
    study = probe_layers(
        train, layers=["hidden1", "hidden2"], baseline=train["pixels"], random_state=0
    )
    for layer, rows in study.table.groupby("layer", sort=False):
        print(
            f"   {layer}: {rows['encoded'].sum()} of {len(rows)} digits detected, mean ROC AUC "
            f"{rows['score'].mean():.3f} (the pixels give {rows['baseline'].mean():.3f})"
        )

    print("\n2. Making a concept bottleneck, with the layer chosen by GridSearchCV...")
    search = GridSearchCV(
        AnyCBMClassifier(data.head, classes=data.classes, max_iter=15, random_state=0),
        {"layer": ["hidden1", "hidden2"]},
        scoring=concept_scorer,
        cv=3,
        error_score="raise",
    )
    model = search.fit(train).best_estimator_
    black_box = model.intervene(test, {}, residual="keep")
    print(f"   Concepts are read from {model.layer_}, at ROC AUC {concept_scorer(model, test):.3f}")
    print(f"   Black box accuracy: {np.mean(black_box == y):.1%}")
    print(f"   AnyCBM accuracy:    {model.score(test, y):.1%}")

    print("\n3. Mending the black box's mistakes by correcting a concept")
    corrected = model.intervene(test, {"digit": test.concepts["digit"]}, residual="keep")
    mended = np.flatnonzero((black_box != y) & (corrected == y))
    for row in mended[:1]:
        read = model.explain(test[[row]])["value"].item()
        said, true = black_box[row], data.test.concepts["digit"][row]
        print(f"   Test image {row} is read as digit {read}, and the black box calls it {said}.")
        print(f"   Told that it is digit {true}, its own head says {corrected[row]}.")
    alone = np.mean(model.intervene(test, {"digit": test.concepts["digit"]}) == y)
    print(f"   With every digit corrected: {np.mean(corrected == y):.1%} with the residual kept,")
    print(f"   and {alone:.1%} from the concepts alone.")

    print("\n4. May the corrections be trusted?")
    curve = intervention_curve(model, test, y=y, residual="keep")
    checks = audit(model, test, y=y, residual="keep")
    print("   " + repr(checks).replace("\n", "\n   "))

    print("\n5. Finding a shortcut, and erasing it")
    striped = load_even_odd(shortcut=0.95)
    shortcuts = _remove_shortcut(striped)

    reports: dict[str, Any] = {"probing.html": study, "curve.html": curve, "audit.html": checks}
    reports["shortcuts.html"] = shortcuts
    for name, result in reports.items():
        result.to_html(options.out / name)
    _explain_fix_check(striped, options.out)
    names = *reports, "explanation/report.html", "fixed/report.html"
    print("\nReports:", *((options.out / name).resolve() for name in names), sep="\n   ")
    folder = shlex.quote(str(options.out / "explanation"))
    print(f"\nNext, look at the concepts in a browser:\n   skanycbm teach {folder}")


def _review(options: argparse.Namespace, data: Any) -> None:
    """Beside the digit, the page asks about shapes that follow from it."""
    table = data.train.concepts
    table = table.assign(**{name: table["digit"].isin(digits) for name, digits in SHAPES.items()})
    model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0)
    model.fit(data.train, concepts=table)
    _serve_digits(partial(review, model), options, data.test, "corrections.db", y=data.y_test)


def _teach(options: argparse.Namespace, data: Any) -> None:
    """One name is right, one is wrong, and three concepts have none yet."""
    X, digits = data.train.without_concepts(), data.train.concepts["digit"]
    dictionary = ConceptDictionary(12, layer="hidden1", random_state=0).fit(X)
    labels = dictionary.name(X, {"a zero": digits == 0, "a seven": digits == 4}).label(X)
    unnamed = [name for name in labels if name.startswith("concept")]
    print("Check both names, rename a concept by its examples, or add one such as 'a two'.")
    concepts = labels[["a zero", "a seven", *unnamed[:3]]]
    page = _serve_digits(teach, options, X, "teaching.db", concepts=concepts, layer="hidden1")
    print_verdicts(page)


def _serve_digits(
    start: Any, options: argparse.Namespace, X: LayerStack, store: str, **arguments: Any
) -> Any:
    options.out.mkdir(parents=True, exist_ok=True)
    cases = LayerStack(X, ids=[f"Image {row}" for row in range(len(X))])
    images = 1 - X["pixels"].reshape(-1, 8, 8)
    return serve(start, options, cases, images=images, path=options.out / store, **arguments)


def _remove_shortcut(data: Any) -> Shortcuts:
    print("   A second network trains where a stripe marks 95% of odd images and 5% of even ones.")
    erased = ConceptEraser().fit(data.train, data.y_train).transform(data.test)
    known = {"concepts": data.test.concepts, "classes": data.classes, "random_state": 0}
    before, after = (
        find_shortcuts(data.head, X, data.y_test, **known) for X in (data.test, erased)
    )
    for title, study in ("Before erasing", before), ("After erasing", after):
        stripe = study.table.iloc[0]
        name, marked = stripe["worst_slice"]
        print(
            f"   {title + ':':16}reliance {stripe['reliance']:.2f}; {study.score:.1%} right, and "
            f"{stripe['worst_score']:.1%} in the worst group ({name}, "
            f"{'striped' if marked else 'plain'})"
        )
    return before


def _explain_fix_check(data: Any, out: Path) -> None:
    """The stripe's labels only offer a name, once the concepts have been found."""
    net = _trained_conv_net(data.train["pixels"].reshape(-1, 1, 8, 8), data.y_train == "odd")
    train, test = (
        [Image.fromarray(np.uint8(255 * row.reshape(8, 8))) for row in rows["pixels"][:N_PICTURES]]
        for rows in (data.train, data.test)
    )
    # As files, so that the pages for teaching and reviewing can show them.
    (out / "digits").mkdir(exist_ok=True)
    files = [out / "digits" / f"digit-{row}.png" for row in range(len(train))]
    for picture, file in zip(train, files, strict=True):
        picture.save(file)
    model = net, lambda picture: np.asarray(picture, np.float32)[None] / 255
    how: dict[str, Any] = {"classes": data.classes, "random_state": 0, "verbose": False}

    print("\n6. Explain: what causes the answers of a convolutional network of those images?")
    names = {"a stripe": data.train.concepts["marked"][:N_PICTURES]}
    where: dict[str, Any] = {"path": out / "explanation", "overwrite": True}
    explanation = explain_model(model, files, candidates=names, n_concepts=24, **where, **how)
    name, edit = next(iter(explanation.edits.items()))
    flips = explanation.table.set_index("concept").loc[name, "flips"]
    print(f"   The first cause is {name!r}. Editing it changes {flips:.0%} of the answers.")

    print("\n7. Fix: the network teaches itself to ignore that, without labels")
    fix = fix_model(model, files, edit, path=out / "fixed", overwrite=True, **how)
    print(*(f"   {sentence}" for sentence in fix.sentences), sep="\n")

    print("\n8. Check: on new images, with the real stripe")
    stripe = Paste(np.full((8, 1), 255, np.uint8), where="top left", name="the stripe")
    plain = list(compress(test, ~data.test.concepts["marked"]))
    check = check_model({"Old": model, "Fixed": (fix.net, model[1])}, plain, stripe, **how)
    print(*(f"   {sentence}" for sentence in check.sentences), sep="\n")


def _trained_conv_net(images: np.ndarray, is_second: np.ndarray) -> Any:
    """For images of shape (1, 8, 8) and two classes."""
    import torch
    from torch import nn

    inputs, targets = torch.tensor(images), torch.tensor(is_second).long()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        net = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, padding_mode="replicate"),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * 64, 2),
        )
        optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
        for rows in torch.randint(len(inputs), (N_STEPS, BATCH_SIZE)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(inputs[rows]), targets[rows]).backward()
            optimiser.step()
    return net
