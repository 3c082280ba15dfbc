import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

from skanycbm._blackbox.model import as_model
from skanycbm._blackbox.running.outputs import RowsError

TEXTS = ["good", "bad", "good", "so good"]
SHARES = [[0.2, 0.8], [0.9, 0.1], [0.2, 0.8], [0.2, 0.8]]
ONE_HOT = np.round(SHARES)


def answering(good, bad):
    return lambda texts: [good if "good" in text else bad for text in texts]


def scored(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


@pytest.mark.parametrize(
    ("good", "bad", "options", "outputs", "names"),
    [
        ([0.2, 0.8], [0.9, 0.1], {}, SHARES, [0, 1]),
        ({"no": 0.2, "yes": 0.8}, {"yes": 0.1, "no": 0.9}, {}, SHARES, ["no", "yes"]),
        (scored(yes=0.8, no=0.2), scored(no=0.9, yes=0.1), {}, SHARES, ["no", "yes"]),
        (*scored(yes=0.8, no=0.9), {}, ONE_HOT, ["no", "yes"]),
        ("yes", "no", {}, ONE_HOT, ["no", "yes"]),
        ("yes", "no", {"classes": ["yes", "no"]}, 1 - ONE_HOT, ["yes", "no"]),
        ("yes", "yes", {}, [[1, 0]] * 4, ["yes", "not yes"]),
        (True, False, {}, ONE_HOT, [False, True]),
        (1, 0, {"classes": ["no", "yes"]}, ONE_HOT, ["no", "yes"]),
        (0.8, 0.1, {"task": "classification"}, SHARES, [0, 1]),
        (0.8, 0.1, {"y": [1, 0, None, 1]}, SHARES, [0, 1]),
        (np.log(4), -np.log(9), {"classes": ["no", "yes"]}, SHARES, ["no", "yes"]),
        ([0.1, 0.4], [0.45, 0.05], {"task": "classification"}, SHARES, [0, 1]),
        (np.log([2, 8]), np.log([9, 1]), {"classes": ["no", "yes"]}, SHARES, ["no", "yes"]),
    ],
)
@pytest.mark.parametrize("batch_size", [1, None])
def test_every_kind_of_answer_becomes_probabilities(good, bad, options, outputs, names, batch_size):
    run = as_model(answering(good, bad), batch_size=batch_size, **options).run(TEXTS)
    np.testing.assert_allclose(run.outputs, outputs)
    assert (run.names, run.task) == (names, "classification")


def test_labels_and_quantities_get_no_softmax():
    function, scores = answering([2.0, -1], [0, 3]), np.array([[2, -1], [0, 3], [2, -1], [2, -1]])
    links = {
        "multilabel": expit(scores),
        "classification": softmax(scores, 1),
        "regression": scores,
    }
    for task, wanted in links.items():
        np.testing.assert_allclose(as_model(function, task=task).run(TEXTS).outputs, wanted)
    assert as_model(function, y=np.ones((4, 2))).run(TEXTS).task == "multilabel"
    assert as_model(function, y=scores).run(TEXTS).task == "regression"


@pytest.mark.parametrize("answer", [0.3, 7, [0.9, 0.8], [2.0, -1.0]])
def test_numbers_that_could_be_anything_need_a_task(answer):
    with pytest.raises(ValueError, match="task='regression'"):
        as_model(answering(answer, answer)).run(TEXTS)


def test_estimators_bring_their_task_and_classes():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))
    y, labels = np.where(rows["a"] > 0, "up", "down"), (rows[["a", "b"]] > 0).to_numpy(int)
    logistic = LogisticRegression().fit(rows, y)
    run = as_model(logistic).run(rows)
    np.testing.assert_allclose(run.outputs, logistic.predict_proba(rows))
    assert run.names == ["down", "up"]
    ridge = RidgeClassifier().fit(rows.values, rows["a"].round())
    run = as_model(ridge).run(rows.values)
    np.testing.assert_array_equal(
        np.take(run.names, run.outputs.argmax(1)), ridge.predict(rows.values)
    )
    run = as_model(LinearRegression().fit(rows.values, rows["b"])).run(rows.values)
    np.testing.assert_allclose(run.outputs[:, 0], rows["b"])
    assert run.task == "regression"
    wanted = [LogisticRegression().fit(rows, one).predict_proba(rows)[:, 1] for one in labels.T]
    for kind in OneVsRestClassifier, MultiOutputClassifier:
        run = as_model(kind(LogisticRegression()).fit(rows, labels)).run(rows)
        np.testing.assert_allclose(run.outputs.T, wanted)
        assert run.task == "multilabel"
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, [1, 0, 1, 1])
    np.testing.assert_allclose(as_model(pipeline).run(TEXTS).outputs, pipeline.predict_proba(TEXTS))


@pytest.mark.parametrize(
    "make",
    [
        lambda level: f"text {level}",
        lambda level: ("question", f"answer {level}"),
        lambda level: [{"role": "user", "content": f"text {level}"}],
        lambda level: Image.new("RGB", (4, 4), (level, 0, 0)),
        lambda level: np.full((4, 4), level),
    ],
)
def test_equal_inputs_run_once(make):
    seen = []

    def number(inputs):
        seen.extend(inputs)
        return np.arange(len(seen) - len(inputs), len(seen))

    run = as_model(number, task="regression", batch_size=2).run([*map(make, [5, 5, 6, 7, 6])])
    assert run.outputs[:, 0].tolist() == pd.factorize(run.keys)[0].tolist() == [0, 0, 1, 2, 1]


@pytest.mark.parametrize(
    ("on_bad", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: [0.1, 0.2], "for 1 input"),
        (lambda: [None], "for 1 input"),
        (lambda: [[0.1, 0.2]], "after"),
        (lambda: [np.nan], "NaN"),
    ],
)
def test_a_failure_names_its_rows(on_bad, message):
    def function(texts):
        return on_bad() if texts == ["bad"] else [0.5]

    with pytest.raises(RowsError, match=f"On row 1, .*{message}") as caught:
        as_model(function, task="regression", batch_size=1).run(TEXTS)
    assert pickle.loads(pickle.dumps(caught.value)).rows == [1]


def test_workers_keep_the_order():
    with joblib.parallel_config("threading"):
        model = as_model(np.square, task="regression", batch_size=3, n_jobs=2)
        assert model.run(range(20)).outputs[:, 0].tolist() == [n**2 for n in range(20)]


def test_an_estimators_classes_in_another_order_keep_their_outputs():
    estimator = LogisticRegression().fit([[-9], [9]], ["bad", "good"])
    run = as_model(estimator, classes=["good", "bad"]).run(np.array([[9]]))
    assert run.names[run.outputs.argmax()] == "good"
