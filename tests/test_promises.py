"""Programs keep working, and stored data keeps opening."""

import ast
import inspect
import io
import json
import pickle
import re
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import skanycbm
from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptProbe,
    LayerStack,
    datasets,
    edits,
    results,
)
from skanycbm._blackbox.live.edit import Edit
from skanycbm._cli.main import main
from skanycbm._data.files.layer_folder import FORMAT_VERSION
from skanycbm._fitting.saved import MODEL_FORMAT
from skanycbm._pages.review.session import Review
from skanycbm._pages.teach.session import Teaching
from tests.fixtures import record, record_pickles

FIXTURES = Path(__file__).parent / "fixtures"


def public_interface():
    """One line per public function, class, method, property and result field."""

    def line(name, function):
        parameters = inspect.signature(function).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        return f"{name}{inspect.Signature(bare)}"

    exported = {name: getattr(m, name) for m in (skanycbm, datasets, edits) for name in m.__all__}
    returned = {name: getattr(results, name) for name in results.__all__}
    returned |= {kind.__name__: kind for kind in (Edit, Review, Teaching)}
    for name, thing in (exported | returned).items():
        if name in exported:
            yield line(name, thing)
        fields = getattr(thing, "__dataclass_fields__", {}) if name in returned else {}
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else []:
            code = inspect.unwrap(getattr(value, "fget", value))
            if member[0] != "_" and getattr(code, "__module__", "").startswith("skanycbm"):
                is_property = isinstance(value, property)
                yield f"{name}.{member}" if is_property else line(f"{name}.{member}", value)


def assert_recorded(actual, recorded):
    for key, expected in recorded.items():
        if np.array(expected).dtype.kind == "f":
            np.testing.assert_allclose(actual[key], expected, atol=1e-4)
        else:
            assert actual[key] == expected


def test_public_names_and_signatures_are_pinned():
    pinned = (FIXTURES / "interface.txt").read_text(encoding="utf-8").splitlines()
    assert list(public_interface()) == pinned


def parsed(lines):
    """Each name's positional parameters in order, and the default of each parameter."""
    signatures = {}
    for line in lines:
        name, bracket, rest = line.partition("(")
        spec = ast.parse(f"def f({rest if bracket else ')'}: pass").body[0].args
        positional = [parameter.arg for parameter in spec.args]
        defaults = dict(zip(positional[::-1], spec.defaults[::-1], strict=False))
        defaults |= dict(zip([p.arg for p in spec.kwonlyargs], spec.kw_defaults, strict=True))
        signatures[name] = (
            positional,
            {key: value and ast.unparse(value) for key, value in defaults.items()},
        )
    return signatures


@pytest.mark.parametrize("release", ["0.1", "0.2", "0.3", "0.4"])
def test_every_call_of_a_release_is_still_valid(release):
    now = parsed(public_interface())
    lines = (FIXTURES / f"interface-{release}.txt").read_text(encoding="utf-8").splitlines()
    released = parsed(lines)
    for name, (positional, defaults) in released.items():
        assert now[name][0][: len(positional)] == positional
        assert defaults.items() <= now[name][1].items()
        added = {*now[name][0][len(positional) :], *now[name][1]} - {*positional, *defaults}
        assert all(now[name][1].get(parameter) for parameter in added)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        (
            "check",
            "text-column id-column batch-size add remove swap template paste edits max-flips "
            "against y-column true-classes groups second-text-column out junit overwrite max-rows "
            "tolerance task max-length device seed sheet header-line sep encoding",
        ),
        (
            "fix",
            "text-column id-column batch-size out overwrite add remove swap template paste edits "
            "watch max-flips unseen-words y-column true-classes groups second-text-column task "
            "max-rows tolerance max-length device seed sheet header-line sep encoding",
        ),
        ("demo", "out review teach port no-browser"),
        (
            "review",
            "images texts table concepts id-column text-column image-column y-column store "
            "residual no-realign port no-browser sheet header-line sep encoding",
        ),
        (
            "extract",
            "out overwrite text-column id-column layers pool batch-size max-length dtype device "
            "sheet header-line sep encoding",
        ),
        (
            "explain",
            "text-column id-column y-column true-classes groups second-text-column task out "
            "overwrite layer batch-size max-length device seed concepts phrases vocabulary labeler "
            "max-rows n-concepts max-passes sheet header-line sep encoding",
        ),
        (
            "teach",
            "concepts layer images texts table id-column text-column image-column store port "
            "no-browser sheet header-line sep encoding",
        ),
        (
            "label",
            "concepts out overwrite text-column id-column max-rows seed memory batch-size device "
            "jobs sheet header-line sep encoding",
        ),
        (
            "probe",
            "out overwrite id-column groups layers continuous categorical binary ignore "
            "domains baseline folds jobs seed sheet header-line sep decimal encoding na-values",
        ),
    ],
)
def test_flags_are_pinned(capsys, command, flags):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    offered = set(re.findall(r"^  (?:-h, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert offered == {f"--{flag}" for flag in ["help", *flags.split()]}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *product(["layers"], range(1, FORMAT_VERSION + 1)),
        *product(["tokens"], range(2, FORMAT_VERSION + 1)),
        *product(["cells", "spans"], range(3, FORMAT_VERSION + 1)),
    ],
)
def test_every_layer_folder_format_opens_whole(name, version):
    recorded = json.loads((FIXTURES / f"{name}-{version}.json").read_text())
    assert record.describe(LayerStack.open(FIXTURES / f"{name}-{version}")) == recorded


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *product(range(1, MODEL_FORMAT + 1), ["probe", "regressor", "classifier", "selector"]),
        *product(range(2, MODEL_FORMAT + 1), ["own-nets", "eraser", "dictionary"]),
    ],
)
def test_every_model_format_gives_its_recorded_results(version, name):
    path = FIXTURES / f"models-{version}" / f"{name}.joblib"
    model, recorded = joblib.load(path), json.loads(path.with_suffix(".json").read_text())
    assert_recorded(record.results(model, LayerStack.open(FIXTURES / "layers-1")), recorded)
    assert repr(clone(model)) == repr(model)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("models-*/*.skops")), ids=lambda p: p.stem)
def test_models_saved_with_skops_give_their_recorded_results(path):
    model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    recorded = json.loads(path.with_suffix(".json").read_text())
    assert_recorded(record.results(model, LayerStack.open(FIXTURES / "layers-1")), recorded)


@pytest.mark.parametrize(("name", "rows"), [("model", "layers"), ("dictionary", "tokens")])
@pytest.mark.parametrize("path", ["explanation-1", "explanation-2/explanation"])
def test_an_explanations_folder_gives_its_recorded_results(name, rows, path):
    folder = FIXTURES / path
    model, X = joblib.load(folder / f"{name}.joblib"), LayerStack.open(folder / rows)
    recorded = json.loads(folder.with_suffix(".json").read_text())
    assert_recorded(record.results(model, X), recorded[name])


def test_a_pickled_explanation_still_reports_its_mistakes(tmp_path):
    explanation = record_pickles.load(FIXTURES / "pickles-0.3" / "explanation-of-texts.pickle")
    explanation.to_html(tmp_path / "report.html")
    mistakes = (tmp_path / "report.html").read_text("utf-8").rpartition("its mistakes</h2>")[2]
    assert "0% of 20" in mistakes
    assert re.search("<mark[^>]*>posted</mark>", mistakes)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("pickles-*/*.pickle")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_pickles_of_each_release_give_their_recorded_results(path, tmp_path):
    thing, recorded = record_pickles.load(path), json.loads(path.with_suffix(".json").read_text())
    assert_recorded(record_pickles.results(thing), recorded)
    assert_recorded(record_pickles.results(pickle.loads(pickle.dumps(thing))), recorded)
    if isinstance(thing, results.Result):
        assert isinstance(thing.cautions, tuple)
        thing.to_html(tmp_path / "report.html")
        assert re.search("<img|<svg|<li><div|<mark", (tmp_path / "report.html").read_text("utf-8"))


@pytest.mark.parametrize("kind", [ConceptProbe, AnyCBMRegressor, AnyCBMClassifier])
def test_a_loaded_estimator_gets_defaults_for_parameters_that_it_lacks(kind):
    saved = kind(C=2.0)
    del saved.tol, saved.cv
    assert pickle.loads(pickle.dumps(saved)).get_params() == kind(C=2.0).get_params()


def test_a_model_of_format_1_has_the_new_methods():
    model = joblib.load(FIXTURES / "models-1" / "regressor.joblib")
    X = LayerStack.open(FIXTURES / "layers-1")[:1]
    wanted = model.intervene(X, {"size": "L", "tone": {"warm"}}, residual="keep").item()
    table = model.counterfactual(X, (wanted - 1e-4, wanted + 1e-4))
    assert dict(zip(table["concept_group"], table["new_value"], strict=True))["size"] == "L"
    assert model.labeler_ is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_is_stored_now_names_public_modules_alone():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    stored = [record_pickles.load(path) for path in FIXTURES.glob("pickles-0.[34]/*.pickle")]
    stored += [getattr(skanycbm, name) for name in skanycbm.__all__]
    Recorder(io.BytesIO(pickle.dumps(stored))).load()
    public = {"skanycbm", "skanycbm.edits", "skanycbm.results"}
    assert {name for name in named if "skanycbm" in name} == public


def test_a_newer_model_format_is_refused(model):
    future = pickle.loads(pickle.dumps(model))
    future._format = MODEL_FORMAT + 1
    with pytest.raises(ValueError, match="Upgrade skanycbm"):
        pickle.loads(pickle.dumps(future))


def test_skops_needs_to_trust_only_the_estimators_own_class(reviews):
    head = LogisticRegression(max_iter=1000).fit(reviews.X, reviews.y)
    for model in ConceptProbe(), *(AnyCBMClassifier(h, max_iter=2) for h in (head, reviews.head)):
        saved = skops.io.dumps(model.fit(reviews.stack))
        trusted = [f"{type(model).__module__}.{type(model).__name__}"]
        assert skops.io.get_untrusted_types(data=saved) == trusted
        loaded = skops.io.loads(saved, trusted=trusted).predict_proba(reviews.X)
        np.testing.assert_array_equal(loaded, model.predict_proba(reviews.X))
