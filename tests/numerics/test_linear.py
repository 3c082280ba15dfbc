"""The batched solver against scikit-learn, through the probe's public attributes."""

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

from skanycbm import AnyCBMRegressor, ConceptProbe
from skanycbm._data import embeddings
from skanycbm._numerics import blocks
from skanycbm._numerics.backend import Backend
from skanycbm._numerics.linear import bases, lbfgs, search
from skanycbm._numerics.linear import fit as linear
from skanycbm._numerics.linear.problem import Group, plan
from skanycbm._numerics.solvers.closed_forms import fit_ridge


def problem(n=300, d=20, noise=1.0, seed=0, dtype=np.float32):
    """Correlated features on very different scales, and concepts from common to rare."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, d)) * np.geomspace(1, 0.05, d)
    scores = latent @ rng.normal(size=(d, 4))
    scores = scores / scores.std(axis=0) + noise * rng.normal(size=(n, 4))
    X = latent @ rng.normal(size=(d, d)) * rng.uniform(0.1, 10, d) + rng.normal(size=d) * 20
    cuts = [np.quantile(scores[:, j], q) for j, q in enumerate([0.5, 0.3, 0.9, 0.96])]
    return X.astype(dtype), (scores > cuts).astype(float)


def excess(probe, X, labels, C, weights=None):
    """How far each concept's objective is above LogisticRegression's, as a share of it."""
    X, weights = X.astype(float), np.ones(len(X)) if weights is None else weights
    shares = []
    for j, column in enumerate(labels.T):
        rows = ~np.isnan(column)
        with np.errstate(invalid="ignore"):
            scaler = StandardScaler().fit(X[rows], sample_weight=weights[rows])
        Z, y, w = scaler.transform(X[rows]), column[rows], weights[rows]
        peer = LogisticRegression(C=C, solver="newton-cg", tol=1e-10, max_iter=1000).fit(Z, y, w)
        ours, theirs = (
            C * w @ (np.logaddexp(0, z) - y * z) + slopes @ slopes / 2
            for z, slopes in [
                (X[rows] @ probe.coef_[j] + probe.intercept_[j], probe.coef_[j] * scaler.scale_),
                (peer.decision_function(Z), peer.coef_[0]),
            ]
        )
        shares.append(ours / theirs - 1)
    return np.array(shares)


@pytest.fixture(params=["eigenbasis", "shared"])
def design(request, monkeypatch):
    """Such small problems get an eigenbasis, unless they are made to share a preconditioner."""

    def together(members, known, n_features):
        return [Group(np.arange(len(members)), np.arange(len(known)), False)]

    if request.param == "shared":
        monkeypatch.setattr(linear, "plan", together)
        monkeypatch.setattr(bases, "_preconditioner_size", lambda n, d: (d // 4, 2 * d))
    return request.param


@pytest.mark.filterwarnings("ignore:.*ine [sS]earch")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("C", [1e-3, 1, 100, 1e4])
@pytest.mark.parametrize(
    "case", ["noisy", "separable", "constant features", "wide", "weights", "blanks", "everything"]
)
def test_objective_is_within_a_thousandth_of_scikit_learn(case, C, dtype, design):
    rng, weights = np.random.default_rng(1), None
    shape = {"n": 80, "d": 150} if case in ("wide", "everything") else {}
    X, labels = problem(noise=0.01 if case == "separable" else 0.7, dtype=dtype, **shape)
    if case in ("constant features", "everything"):
        X[:, :3] = [0, 0.1, -1234.5]
    if case in ("weights", "everything"):
        weights = rng.exponential(size=len(X)) * (rng.random(len(X)) > 0.1)
    if case in ("blanks", "everything"):
        labels[rng.random(labels.shape) < 0.3] = np.nan
    probe = ConceptProbe(C=C).fit(X, labels, weights)
    assert np.abs(excess(probe, X, labels, C, weights)).max() < 1e-3


def test_soft_labels_count_as_a_weighted_yes_and_no():
    X, _ = problem(dtype=float)
    soft = np.random.default_rng(0).random(len(X))
    probe = ConceptProbe(C=1).fit(X, soft[:, None])
    twice = np.vstack([X, X]), np.repeat([1, 0], len(X)), np.r_[soft, 1 - soft]
    hard = ConceptProbe(C=1).fit(*twice)
    np.testing.assert_allclose(probe.transform(X), hard.transform(X), atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 20), (40, 90)])
def test_continuous_concepts_are_ridge_regression(shape, design):
    X, _ = problem(*shape, dtype=float)
    rng = np.random.default_rng(0)
    y = 1e6 + X[:, :2] @ [[1, 2], [3, -1]] + rng.normal(size=(len(X), 2))
    y[::3, 1] = np.nan
    probe = ConceptProbe(C=0.5, concept_types="continuous").fit(X, y)
    for j in range(2):
        rows = ~np.isnan(y[:, j])
        Z = StandardScaler().fit(X[rows]).transform(X)
        expected = Ridge(alpha=2).fit(Z[rows], y[rows, j]).predict(Z)
        error = 1e-3 if design == "eigenbasis" else 0.02 * expected.std()
        np.testing.assert_allclose(probe.predict(X)[:, j], expected, rtol=0, atol=error)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_auto_picks_the_values_of_logistic_regression_cv(design):
    X, labels = problem(n=600, noise=0.5)
    cv = KFold(3, shuffle=True, random_state=0)
    probe = ConceptProbe(cv=cv).fit(X, labels)
    Z = StandardScaler().fit_transform(X)
    for j, chosen in enumerate(probe.C_):
        peer = LogisticRegressionCV(Cs=search.C_GRID, cv=cv, scoring="neg_log_loss", max_iter=1000)
        losses = -peer.fit(Z, labels[:, j]).scores_[1].mean(axis=0)
        assert losses[chosen == search.C_GRID][0] < 1.02 * losses.min()


def test_auto_penalises_noise_and_frees_a_clean_concept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20))
    probe = ConceptProbe(random_state=0).fit(X, np.c_[X[:, 0] > 0, rng.random(500) < 0.5])
    assert probe.C_[0] >= 1
    assert probe.C_[1] <= 0.01


@pytest.mark.parametrize("shape", [(300, 20), (60, 90)])
@pytest.mark.parametrize("C", [1.0, "auto"])
@pytest.mark.parametrize("device", [torch.device("cpu"), "cuda"])
def test_the_torch_route_gives_the_same_fit(device, C, shape, design):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    X, labels = problem(*shape, dtype=float)
    labels[::4, 0], labels[:, 3] = np.nan, X[:, 0]
    settings = {"C": C, "concept_types": {"concept3": "continuous"}, "random_state": 0}
    expected = ConceptProbe(**settings).fit(X, labels)
    probe = ConceptProbe(device=device, **settings).fit(X, labels)
    assert isinstance(probe.coef_, np.ndarray)
    error = 1e-4 if design == "eigenbasis" else 2e-3
    units = [1, 1, 1, X[:, 0].std()]
    np.testing.assert_allclose(
        probe.transform(X) / units, expected.transform(X) / units, atol=error
    )


@pytest.mark.parametrize("C", [1.0, "auto"])
@pytest.mark.parametrize("device", ["cpu", torch.device("cpu")])
def test_a_streamed_layer_is_never_read_whole_and_reaches_the_optimum(monkeypatch, device, C):
    X, labels = problem(n=9000, dtype=np.float16)
    labels[100:, 0], weights = np.nan, np.random.default_rng(0).random(9000)
    settings = {"cv": KFold(3, shuffle=True, random_state=0)} if C == "auto" else {"C": C}
    held = ConceptProbe(**settings).fit(X, labels, weights)
    monkeypatch.setattr(blocks, "MEMORY_SIZE", 10_000)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 8_000)
    lengths, read = [], embeddings.Embeddings.__getitem__

    def spy(*args, **kwargs):
        block = read(*args, **kwargs)
        lengths.append(len(block))
        return block

    monkeypatch.setattr(embeddings.Embeddings, "__getitem__", spy)
    streamed = ConceptProbe(device=device, **settings).fit(X, labels, weights)
    assert max(lengths) <= 400
    # The first concept is judged on the rows whose labels were withheld.
    truth = problem(n=9000)[1]
    losses = [np.mean((fit.transform(X) - truth)[100:] ** 2, axis=0) for fit in (streamed, held)]
    assert (losses[0] < [1.05, 1.01, 1.01, 1.01] * losses[1]).all()
    for C in np.unique(streamed.C_):
        assert excess(streamed, X, labels, C, weights)[C == streamed.C_].max() < 1e-3


@pytest.mark.parametrize("C", [1.0, "auto"])
def test_a_column_is_the_same_alone_as_beside_others(design, C, monkeypatch):
    """The others' rows lie far away, and one feature is constant in the column's own."""
    # Solved closely, since two ways to the optimum stop at different places short of it.
    monkeypatch.setattr(linear, "TOLERANCE", 1e-9)
    X, labels = problem(n=900, dtype=float)
    X[450:, :5] = 300 * X[450:, :5] + 1e4
    X[:450, 5], labels[450:, 0], labels[:450, 1] = 7.0, np.nan, np.nan
    settings = {"cv": KFold(3, shuffle=True, random_state=0)} if C == "auto" else {"C": C}
    beside, alone = (ConceptProbe(**settings).fit(X, part) for part in (labels, labels[:, :1]))
    assert beside.C_[0] == alone.C_[0]
    assert beside.coef_[0, 5] == 0
    together, expected = (probe.transform(X[:450])[:, 0] for probe in (beside, alone))
    np.testing.assert_allclose(together, expected, atol=1e-4)


def test_a_small_sample_gets_the_penalty_that_ranks_best():
    """The signal is faint beside a few strong directions, so only a weak penalty finds it."""
    rng = np.random.default_rng(0)
    y, mixing = rng.random((2160, 8)) < 0.5, rng.normal(size=(48, 400))
    X = np.c_[0.3 * y, 3 * rng.normal(size=(2160, 40))] @ mixing + 1.5 * rng.normal(
        size=(2160, 400)
    )
    scores = {
        C: ConceptProbe(C=C, random_state=0).fit(X[:160], y[:160]).score(X[160:], y[160:])
        for C in ("auto", 1e-3, 1, 100)
    }
    assert scores[1] > scores[1e-3] + 0.1
    assert scores["auto"] > max(scores.values()) - 0.02


@pytest.mark.parametrize("n_features", [8, 384, 32_768])
@pytest.mark.parametrize("n_concepts", [1, 30, 200])
@pytest.mark.parametrize("blanks", [0, 0.3])
def test_any_plan_solves_each_column_once_on_its_own_rows(n_features, n_concepts, blanks):
    members = np.arange(3000) % 5 != np.arange(5)[:, None]
    known = np.random.default_rng(0).random((n_concepts, 3000)) >= blanks
    known[::2] = True
    times_solved = np.zeros((5, n_concepts))
    for fits, concepts, has_eigenbasis in plan(members, known, n_features):
        times_solved[np.ix_(fits, concepts)] += 1
        if has_eigenbasis:
            rows = (members[fits, None] & known[concepts]).reshape(-1, 3000)
            assert (rows == rows[0]).all()
            assert rows[0].sum() * n_features <= blocks.MEMORY_SIZE
    assert (times_solved == 1).all()


def test_threads_change_neither_the_fit_nor_the_process():
    X, labels = problem(n=3000)
    labels, fits = np.tile(labels, 5), []
    for n_threads in 1, 2:
        with threadpool_limits(n_threads):
            before = threadpool_info()
            fits.append(ConceptProbe(random_state=0).fit(X, labels).coef_)
            assert threadpool_info() == before
    np.testing.assert_array_equal(*fits)


def test_every_finite_float16_widens_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = every[np.isfinite(every)].reshape(-1, 2)
    np.testing.assert_array_equal(embeddings.Embeddings(finite)[:], finite.astype(np.float32))


def test_running_out_of_iterations_warns(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_ITERATIONS", 2)
    with pytest.warns(ConvergenceWarning, match="smaller C"):
        ConceptProbe(C=100).fit(*problem(noise=0))


def test_neither_side_of_a_layer_has_a_limit():
    X = np.random.default_rng(0).normal(size=(60, 17_000))
    labels = (X[:, :1] > 0).astype(float)
    assert abs(excess(ConceptProbe(C=0.1).fit(X, labels), X, labels, 0.1)).max() < 1e-3


def test_a_device_is_asked_about_convergence_only_now_and_then(monkeypatch):
    answers, get = [], Backend.get
    monkeypatch.setattr(
        Backend, "get", lambda self, array: answers.append(array) or get(self, array)
    )
    probe = ConceptProbe(C=100, device=torch.device("cpu")).fit(*problem(noise=0))
    assert probe.n_iter_ > 12
    assert sum(array.dtype == torch.bool for array in answers) <= probe.n_iter_ / 4 + 2


def test_apples_gpus_get_single_precision_or_a_refusal():
    apple = Backend(torch.device("mps"))
    assert apple.precision(np.float64, is_needed=False) is np.float32
    with pytest.raises(ValueError, match=r"'mps' has no double precision.*smaller C"):
        apple.precision(np.float64, is_needed=True)


@pytest.mark.parametrize("training", ["independent", "joint"])
def test_nets_ignore_the_default_device(training):
    X, labels = problem()
    model = AnyCBMRegressor(training=training, max_iter=2, random_state=0)
    expected = model.fit(X, concepts=labels).predict(X)
    with torch.device("meta"):
        np.testing.assert_array_equal(model.fit(X, concepts=labels).predict(X), expected)


def test_the_linear_decoder_is_least_squares_on_signal_and_shrinks_noise():
    rng = np.random.default_rng(0)
    inputs, weights = rng.random((200, 30)), rng.integers(1, 4, 200).astype(float)
    signal = inputs @ rng.normal(size=(30, 5)) + 1e-3 * rng.normal(size=(200, 5))
    mean, slopes, offsets = fit_ridge(inputs, signal, weights)
    peer = LinearRegression().fit(inputs, signal, weights)
    np.testing.assert_allclose(
        (inputs - mean) @ slopes.T + offsets, peer.predict(inputs), atol=1e-4
    )
    noise = rng.normal(size=(200, 5))
    _, slopes, _ = fit_ridge(inputs, noise, None)
    assert np.abs(slopes).mean() < 0.2 * np.abs(LinearRegression().fit(inputs, noise).coef_).mean()
