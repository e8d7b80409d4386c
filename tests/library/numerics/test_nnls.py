import numpy as np
import pytest
from scipy import optimize

from fedwarden.numerics.nnls import nnls


@pytest.mark.parametrize("size", [1, 2, 10, 16])
@pytest.mark.parametrize("shared", [0, 30])
def test_it_agrees_with_scipy_also_where_the_columns_are_nearly_alike(size, shared):
    rng = np.random.default_rng(size)
    for _ in range(50):
        matrix = rng.normal(size=(20, size)) + shared * np.outer(
            *map(rng.normal, (np.zeros(20), np.zeros(size)))
        )
        wanted = rng.normal(size=20)
        found = nnls(matrix.T @ matrix, matrix.T @ wanted)
        np.testing.assert_allclose(found, optimize.nnls(matrix, wanted)[0], atol=1e-8)
