import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def spark():
    """Three executors, each a process of its own."""
    pytest.importorskip("pyspark")
    from manystream.cluster.session import open_session

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]))
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        with open_session("local-cluster[3,1,1024]", None, 120) as session:
            yield session


@pytest.fixture
def on_threads():
    """Runs task(member) for each of several workers in this process."""
    from manystream.cluster.member import Member, Rendezvous
    from manystream.cluster.store import serving

    def run(workers, task):
        with serving("127.0.0.1", 0, b"secret") as (_, port), ThreadPoolExecutor(workers) as pool:
            rendezvous = Rendezvous("127.0.0.1", port, 0, workers, 60, b"secret")
            return list(pool.map(lambda rank: task(Member(rendezvous, rank, 1)), range(workers)))

    return run
