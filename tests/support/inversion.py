"""All that a detector learns of one update, as a linear map, for attacks that invert it."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from fedwarden import LocalGuard, Update
from fedwarden.numerics.jobs import blocks
from fedwarden.secure import projections
from fedwarden.secure.opening import Opener
from fedwarden.secure.queries import Products, SparseSums
from fedwarden.secure.shares import Mask
from support.fashion import fashion
from support.secure import Parties, arrays, network, stepped


def _matrix_of(query, size):
    """The rows of a measurement, for a packed update of that size."""
    if isinstance(query, SparseSums):
        entries = query.factors.astype(float), (query.outputs, query.places)
        return sparse.csr_array(entries, shape=(query.size, size))
    rows = np.zeros((query.size, size))
    if isinstance(query, Products):
        rows[:, np.concatenate([np.arange(*span) for span in query.spans])] = query.vectors
        return rows
    draws, own = projections.Draws(Mask(query.seed.tobytes())), projections.PROJECTIONS
    width = 1 + (query.edges[-1] - query.edges[0]) // projections._ROWS
    factors = draws.factors(projections.SKETCHES * projections.BUCKETS * width).view(np.int64)
    factors = factors.reshape(len(factors), -1, width).astype(np.int8)
    signs = draws.signs(projections._HALVES * width).view(np.int64).reshape(-1, width)
    counts = projections.own_counts(np.diff(query.edges))
    for count, (start, stop) in zip(counts, pairwise(query.edges), strict=True):
        for piece in blocks(start, stop, projections._ROWS * width):
            length = piece.stop - piece.start
            halves = draws.halves(-(-length // width)).astype(int)
            whole = sum(factors[:, x // 2] * (1 - x % 2 * 2)[:, None] for x in halves.T)
            alone = signs[halves[:, 0]] * (halves[:, :1] % count == np.arange(count)[:, None, None])
            outputs = [*range(len(factors)), *range(own, own + count)]
            rows[outputs, piece] = np.vstack([whole, alone]).reshape(len(outputs), -1)[:, :length]
        own += count
    return rows


def from_dense_layer(weight, bias):
    """The input of a layer that saw one: each row of the update is it, times the row's bias.

    The attack of Phong et al. (2018), with least squares over the rows.
    """
    return bias @ weight / (bias @ bias)


def correlation(image, found):
    return abs(float(np.corrcoef(image, found)[0, 1]))


def beyond(common, image):
    """What is left of an image after a fit of the common one."""
    return image - np.polyval(np.polyfit(common, image, 1), common)


class OneImageRound:
    """A site takes one step on one image, and three others on 40. The detector has a clean set."""

    def __init__(self, row, monkeypatch):
        data = fashion("train")
        x, y = data.x.reshape(len(data.y), -1).astype(np.float32) / 255, data.y
        self.image = x[row]
        self.base, self.trained = arrays(network()), stepped(x[[row]], y[[row]])
        others = [Update(f"s{k}", stepped(x[k:120:3], y[k:120:3]), 40) for k in range(3)]
        parties = Parties(self.base, LocalGuard(network(), (x[1000:1200], y[1000:1200])))
        self.packing = parties.packing
        uploads = parties.uploads([Update("a", self.trained, 40), *others])
        self.upload, opened, measure = uploads[0].weights, {}, Opener.measure

        def noted(opener, query):
            found = measure(opener, query)
            opened[found.tobytes()] = query, found[0] * opener.units[0, 0]
            return found

        monkeypatch.setattr(Opener, "measure", noted)
        parties.review(uploads)
        self._views = [(_matrix_of(q, self.packing.size), found) for q, found in opened.values()]
        self.class_mean = x[y == y[row]].mean(axis=0)

    def least_norm_update(self):
        """Of all those that have the detector's measurements, and how many those are."""
        thin, dense = ([x for x in self._views if sparse.issparse(x[0]) == k] for k in (1, 0))
        a, b = np.vstack([rows for rows, _ in dense]), sparse.vstack([rows for rows, _ in thin])
        measured = np.concatenate([found for _, found in dense + thin])
        mixed, true = np.array([b @ row for row in a]), self.packed(self.trained)
        gram = np.block([[a @ a.T, mixed], [mixed.T, (b @ b.T).toarray()]])
        norms = np.sqrt(gram.diagonal()).clip(1)
        assert (abs(np.concatenate([a @ true, b @ true]) - measured) < 1e-6 * norms).all()
        cosines = gram / np.outer(norms, norms) + 1e-9 * np.eye(len(gram))
        dual = np.linalg.solve(cosines, measured / norms) / norms
        return dual[: len(a)] @ a + dual[len(a) :] @ b, len(measured)

    def packed(self, weights):
        return np.concatenate([(weights[x] - self.base[x]).ravel() for x in self.packing.spans])

    def inverted(self, packed):
        weight, bias = (packed[self.packing.spans[f"0.{part}"]] for part in ("weight", "bias"))
        return from_dense_layer(weight.reshape(len(bias), -1), bias)
