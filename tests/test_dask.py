"""Studies and searches on a real Dask cluster of two worker processes on loopback."""

import itertools

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold

from skanycbm import ConceptProbe, LayerStack, label_concepts, probe_layers, probe_transfer
from skanycbm._data.embeddings import Embeddings

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "host": "127.0.0.1"}
    # Without a dashboard, the scheduler still serves a status page: keep that on loopback too.
    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(**options, **quiet) as cluster,
        distributed.Client(cluster) as client,
    ):
        watch(client)
        yield client


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    rng = np.random.default_rng(0)
    cube = rng.normal(size=(2000, 3, 96)).astype(np.float32)
    path = tmp_path_factory.mktemp("dask") / "layers"
    LayerStack(cube, concepts=cube[:, 1, :2] + rng.normal(size=(2000, 2)) > 0).save(path)
    return LayerStack.open(path)


def study(stack):
    return probe_layers(stack, random_state=0).table


def transfer(stack):
    return probe_transfer(stack, domains=np.arange(len(stack)) % 2, random_state=0).table


def search(stack):
    grid = {"layer": stack.names, "C": [0.01, 1.0]}
    # joblib would scatter index arrays to one worker each, and lose them with it. Lists it sends.
    cv = [(train.tolist(), test.tolist()) for train, test in KFold(3).split(stack)]
    fitted = GridSearchCV(ConceptProbe(), grid, cv=cv, error_score="raise").fit(stack)
    return pd.DataFrame(fitted.cv_results_).filter(regex="param_|test_score")


def on_dask(job, stack):
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        return job(stack)


def watch(client):
    """Record each task's size on the wire."""

    # Defined here so that it is pickled by value: the cluster cannot import this file.
    class Sizes(distributed.SchedulerPlugin):
        def start(self, scheduler):
            scheduler.sizes = []

        def update_graph(self, scheduler, *, tasks, **kwargs):
            from distributed.protocol import serialize_bytes

            scheduler.sizes += [
                len(serialize_bytes(scheduler.tasks[key].run_spec)) for key in tasks
            ]

    client.register_plugin(Sizes(), name="sizes")


@pytest.mark.parametrize("job", [study, transfer, search])
def test_workers_get_the_path_and_give_the_local_table(client, stack, job):
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sizes.clear())
    n_earlier = len(client.get_events("all"))
    pd.testing.assert_frame_equal(on_dask(job, stack), job(stack), check_exact=True)
    sizes = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sizes)
    assert sizes
    assert max(sizes) < stack["layer0"].nbytes / 4
    events = [event[1].get("action") for event in client.get_events("all")[n_earlier:]]
    assert "scatter" not in events


def test_a_labeler_is_sent_once_and_runs_on_the_workers(client, tmp_path):
    scores, here = np.random.default_rng(0).random((50_000, 2)), psutil.Process().pid

    def model(rows, phrases):
        assert psutil.Process().pid != here
        return scores[rows]

    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sizes.clear())
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        table = label_concepts(range(200), ["a", "b"], model=model, memory=tmp_path)
    np.testing.assert_array_equal(table, scores[:200])
    sizes = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sizes)
    assert len(sizes) >= 7
    assert max(sizes) < scores.nbytes / 20


@pytest.mark.parametrize("job", [study, search])
def test_a_worker_killed_midway_changes_nothing(client, stack, job):
    def die_at_third_read():
        read, calls = Embeddings.__getitem__, itertools.count(1)

        def fatal(*args):
            if next(calls) == 3:
                psutil.Process().kill()
            return read(*args)

        Embeddings.__getitem__ = fatal

    client.wait_for_workers(2)
    # A worker that is still starting could miss the whole job.
    client.run(lambda: LayerStack.__name__)
    victim = min(client.nthreads())
    client.run(die_at_third_read, workers=[victim])
    table = on_dask(job, stack)
    assert victim not in client.nthreads()
    pd.testing.assert_frame_equal(table, job(stack), check_exact=True)
