"""Register eyes by the thickness of their layers, with free edges, and estimate their atlas.

A smooth warp says where each point of the template lies in the eye's scan, inside the region or
beyond it. It is fitted so that each guide layer of the eye is a multiple of the template's.
Changing a constant here changes the scores of stored models.
"""

from dataclasses import replace

import numpy as np
import torch

from ai.fshape.layer_grids import Array, LayerGrids, lattice
from ai.fshape.recipe import FShapeRecipe
from ai.fshape.shape import FShape

_POINT_STEP_MM = 0.15  # between the points at which the layers are compared
_POINT_WEIGHT = 0.06  # far below 1, since the mismatch at nearby points is correlated
_MIN_NOISE_UM = 1.0
_OUTLIER_SDS = 1.5  # a mismatch of this many SDs has half the weight
_MAD_TO_SD = 1.48
_STEPS = 10
_ATLAS_ROUNDS, _STEPS_PER_ROUND = 4, 2


def estimate_layer_atlas(eyes: list[FShape], recipe: FShapeRecipe) -> FShape:
    """Estimate a template by turns: average the registered eyes, then register them to the mean."""
    grids = [LayerGrids(eye.grids) for eye in eyes]
    template = replace(eyes[0], vertices=torch.stack([eye.vertices for eye in eyes]).mean(0))
    matcher, nodes = LayerMatcher(template, recipe), grids[0].nodes()
    fields, vertices = (
        matcher.fields(nodes).reshape(nodes[..., 0].size, -1),
        template.vertices[:, :2].numpy(),
    )

    def average(warps: Array) -> FShape:
        total, known = np.zeros(()), np.zeros(())
        for eye, warp in zip(grids, warps, strict=True):
            um, is_known = eye.values(nodes + (fields @ warp.T).reshape(nodes.shape))
            total, known = total + um, known + is_known
        mean = np.where(known >= len(eyes) / 2, total / len(eyes), np.nan)
        signal = torch.from_numpy(LayerGrids(mean).signal(vertices))
        return replace(template, signal=signal, grids=mean)

    warps = np.zeros((len(eyes), 2, fields.shape[-1]))
    for _ in range(_ATLAS_ROUNDS):
        matcher = LayerMatcher(average(warps), recipe)
        pairs = zip(grids, warps, strict=True)
        warps = np.stack([matcher.fit(eye, warp, _STEPS_PER_ROUND) for eye, warp in pairs])
        warps -= warps.mean(0)  # so a vertex stays at its tissue's mean distance from the fovea
    return average(warps)


class LayerMatcher:
    """Fits warps from one template to eyes.

    A warp, of shape (2, bumps), holds the x and y weights of Gaussian bumps on a lattice. Their
    prior is standard normal, which gives moves with the recipe's SD and kernel width.
    """

    def __init__(self, template: FShape, recipe: FShapeRecipe) -> None:
        self._vertices, self._signal = template.vertices[:, :2].numpy(), template.signal.numpy()
        half_sides, grids = np.abs(self._vertices).max(0), LayerGrids(template.grids)
        bumps, mesh = (
            lattice(half_sides, mm) for mm in (recipe.deformation_mm / 2, _POINT_STEP_MM)
        )
        self._recipe, self._bumps_xy = recipe, (bumps[0, :, 0], bumps[:, 0, 1])
        self._vertex_fields = self.fields(self._vertices)
        # The points lie on a lattice too, so a sum over them is one over x and then one over y.
        self._along_x, self._along_y = self._factors(mesh[0, :, 0], mesh[:, 0, 1])
        points = self._points = mesh.reshape(-1, 2)
        self._guides, self._known = grids.guides(points)
        # The template's slopes stand in for the eye's, which are noisy.
        steps = _POINT_STEP_MM * np.eye(2)
        rises = [grids.guides(points + e)[0] - grids.guides(points - e)[0] for e in steps]
        self._slopes = np.stack(rises, 1) / (2 * _POINT_STEP_MM)  # (guides, 2, points)

    def match(self, eye: FShape) -> tuple[Array, Array]:
        """Return the (x, y) in the eye of each of the template's vertices, and the residual there.

        That is the template's signal minus the eye's, in µm.
        """
        grids = LayerGrids(eye.grids)
        moved = self._vertices + self._vertex_fields @ self.fit(grids).T
        return moved, self._signal - grids.signal(moved)

    def fields(self, points: Array) -> Array:
        """The move in mm that a weight of 1 on each bump gives each point: (..., bumps)."""
        along_x, along_y = self._factors(points[..., 0], points[..., 1])
        return (along_y[..., None] * along_x[..., None, :]).reshape(*points.shape[:-1], -1)

    def _factors(self, x: Array, y: Array) -> tuple[Array, Array]:
        """A bump is the product of a factor for its column of the lattice, and one for its row."""
        along_x, along_y = (
            np.exp(-2 * np.square((mm[..., None] - bumps) / self._recipe.deformation_mm))
            for mm, bumps in zip((x, y), self._bumps_xy, strict=True)
        )
        # At half a width apart, the squares of the bumps sum to pi.
        return along_x * self._recipe.move_mm / np.sqrt(np.pi), along_y

    def fit(self, eye: LayerGrids, start: Array | None = None, steps: int = _STEPS) -> Array:
        """Fit an eye's warp by Gauss-Newton steps of iteratively reweighted least squares."""
        warp = np.zeros((2, self._vertex_fields.shape[1])) if start is None else start
        weights, along_x, along_y = np.ones_like(self._guides), self._along_x, self._along_y
        for _ in range(steps):
            moves = along_y @ warp.reshape(2, along_y.shape[1], -1) @ along_x.T
            found, known = eye.guides(self._points + moves.reshape(2, -1).T)
            weights = self._weights(found, weights, self._known * known)
            warp = warp - self._step(found, weights, warp)
        return warp

    def _mismatch(self, found: Array, weights: Array) -> tuple[Array, Array]:
        """Fit each guide layer's scale. Return the mismatch that remains, and the scales."""
        weighted = weights * self._guides
        scales = (weighted * found).sum(1, keepdims=True) / self._norms(weights)
        return found - scales * self._guides, scales

    def _norms(self, weights: Array) -> Array:
        """Each guide layer's weighted sum of squares, which is never 0, of shape (guides, 1)."""
        return np.asarray((weights * self._guides**2).sum(1, keepdims=True) + 1e-9)

    def _weights(self, found: Array, previous: Array, known: Array) -> Array:
        """Cauchy weights, by which a noisy layer, a vessel or a patch of thinning counts less."""
        mismatch, _ = self._mismatch(found, previous * known)
        usable = known >= known.max() / 2
        noise = _MAD_TO_SD * np.median(np.abs(mismatch[:, usable]), 1, keepdims=True)
        variance = noise**2 + _MIN_NOISE_UM**2 + (mismatch / _OUTLIER_SDS) ** 2
        return np.asarray(_POINT_WEIGHT * known / variance)

    def _step(self, found: Array, weights: Array, warp: Array) -> Array:
        """Solve the normal equations for the warp, with the layers' scales eliminated."""
        mismatch, scales = self._mismatch(found, weights)
        slopes = scales[:, None] * self._slopes
        weighted = weights[:, None] * slopes
        hessian = self._sum_by_pair(np.einsum("lan,lbn->abn", weighted, slopes))
        with_scales = self._sum_by_bump(weighted * self._guides[:, None]).reshape(len(scales), -1)
        hessian += np.eye(warp.size) - with_scales.T @ (with_scales / self._norms(weights))
        gradient = self._sum_by_bump((weighted * mismatch[:, None]).sum(0)).ravel() + warp.ravel()
        return np.asarray(np.linalg.solve(hessian, gradient).reshape(warp.shape))

    def _sum_by_bump(self, values: Array) -> Array:
        """Sum (..., points) times each bump, as (..., rows of bumps, columns of bumps)."""
        on_lattice = values.reshape(*values.shape[:-1], len(self._along_y), -1)
        return np.asarray(self._along_y.T @ on_lattice @ self._along_x)

    def _sum_by_pair(self, values: Array) -> Array:
        """Sum (2, 2, points) times each pair of bumps, as a matrix of a warp's weights."""
        factors = self._along_y, self._along_x
        y_pairs, x_pairs = ((e[..., None] * e[:, None]).reshape(len(e), -1) for e in factors)
        sums = y_pairs.T @ values.reshape(2, 2, len(y_pairs), -1) @ x_pairs
        rows, columns = (each.shape[1] for each in factors)
        by_weight = sums.reshape(2, 2, rows, rows, columns, columns).transpose(0, 2, 4, 1, 3, 5)
        return by_weight.reshape(2 * rows * columns, -1)
