import numpy as np
import pytest
import scipy.linalg
from devices import make_device
from scipy import sparse
from scipy.sparse.linalg import spsolve

from manystream.kernels.pool import DevicePool
from manystream.profiling import multigrid, workloads


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("side", [2, 8, 64])
def test_each_v_cycle_cuts_the_error_tenfold_whatever_the_size(side, is_plain):
    f, u = np.zeros((2, 2, side + 1, side + 2))
    f[:, 1:-1, 1:-2] = np.random.default_rng(0).normal(size=(2, side - 1, side - 1))
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side - 1, side - 1))
    laplacian, inner = sparse.kronsum(line, line).tocsc(), np.s_[1, 1:-1, 1:-2]
    exact = spsolve(laplacian, f[inner].ravel())
    for cycle in range(1, 6):
        residual = f.copy()
        residual[inner] -= (laplacian @ u[inner].ravel()).reshape(side - 1, -1)
        u += multigrid.v_cycle(residual, is_plain)
        assert np.linalg.norm(u[inner].ravel() - exact) < 0.1**cycle * np.linalg.norm(exact)


def factors(matrix):
    _, lower, upper = scipy.linalg.lu(matrix.T)
    return (lower - np.eye(len(matrix)) + upper).T


ORACLES = [
    ((40, 40), lambda x: np.einsum("ij,jk", x, x)),
    ((40, 40), factors),
    ((3, 64), lambda x: (x.view(complex) @ scipy.linalg.dft(32)).view(float)),
    ((17, 18), lambda x: multigrid.v_cycle(x[None], is_plain=True)[0]),
]


@pytest.mark.parametrize("kinds", [["cpu"], ["gpu", "cpu"]])
@pytest.mark.parametrize("number", range(4))
def test_workloads_solve_their_problems(number, kinds, equal_workers):
    shape, oracle = ORACLES[number]
    workload = workloads.WORKLOADS[number]._replace(shape=shape)
    stack = workloads.problems(workload, 12)
    workloads.run(workload, DevicePool("test", list(map(make_device, kinds))), stack, out := np.zeros_like(stack))
    np.testing.assert_allclose(out, [oracle(problem.astype(float)) for problem in stack], atol=1e-3)
