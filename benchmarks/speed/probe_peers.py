"""Other ways to fit a linear probe per concept, each at the settings worth trying.

A fit takes X, a 0/1 table and C, and returns `(coef, intercept)` in X's own units. All work on
standardised float32 features; the loops give each of two workers one BLAS thread.
"""

import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler

GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

LIBRARIES = {"scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex"}
SETTINGS = [
    ("lbfgs", 1e-4),
    ("lbfgs", 3e-4),
    ("lbfgs", 1e-3),
    ("newton-cg", 1e-4),
    ("newton-cg", 1e-3),
]


def _fit_each(make, Z, columns):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = [make().fit(Z, y) for y in columns]
    return np.array([np.r_[fit.coef_[0], fit.intercept_] for fit in fits])


def _loop(make, X, labels):
    scaler = StandardScaler()
    Z, columns = scaler.fit_transform(X.astype(np.float32)), np.asarray(labels).T
    if len(columns) == 1:
        return _in_own_units(scaler, _fit_each(make, Z, columns))
    shares = np.array_split(columns, min(len(columns), 6))
    fits = Parallel(2)(delayed(_fit_each)(make, Z, share) for share in shares)
    return _in_own_units(scaler, np.vstack(fits))


def _in_own_units(scaler, fits):
    coef = fits[:, :-1] / scaler.scale_
    return coef, fits[:, -1] - coef @ scaler.mean_


def _logistic(module, **parameters):
    return import_module(f"{module}.linear_model").LogisticRegression(max_iter=1000, **parameters)


def at_fixed_c(C):
    """Each installed library's loop at each setting, by name."""
    return {
        f"{name}, {solver}, tol={tol:g}": partial(
            _loop, partial(_logistic, module, C=C, solver=solver, tol=tol)
        )
        for name, module in LIBRARIES.items()
        if find_spec(module)
        for solver, tol in (SETTINGS if module == "sklearn" else SETTINGS[:3:2])
    }


def with_search(cv):
    """`LogisticRegressionCV` at each setting, by name; scikit-learn-intelex has none."""
    search = partial(LogisticRegressionCV, Cs=GRID, cv=cv, scoring="neg_log_loss", max_iter=1000)
    return {
        f"LogisticRegressionCV, {solver}, tol={tol:g}": partial(
            _loop, partial(search, solver=solver, tol=tol)
        )
        for solver, tol in SETTINGS
        if tol != 3e-4
    }


def interpreto(C, rate, n_steps, X, labels):
    """Interpreto's full-batch Adam, with the penalty that makes its objective ours."""
    import torch
    from interpreto.concepts import LogisticRegressionProbe

    scaler = StandardScaler()
    Z = torch.from_numpy(scaler.fit_transform(X.astype(np.float32)))
    targets = torch.tensor(np.asarray(labels), dtype=torch.float32)
    probe = LogisticRegressionProbe(lr=rate, max_iter=n_steps, l2=1 / (C * targets.numel()))
    probe.fit(Z, targets)
    return _in_own_units(scaler, torch.vstack([probe.weight, probe.bias]).detach().numpy().T)
