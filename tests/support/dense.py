"""A slow F-shape reference: it sums over all triangle pairs, with a momentum on every vertex."""

import torch

from ai.fshape.registration import flow_unit, minimize, scale_signal, signal_unit
from ai.fshape.shape import FShape


def kernel(x, y, sigma):
    x, y = x / sigma, y / sigma
    squares = x.square().sum(1)[:, None] + y.square().sum(1) - 2 * x @ y.T
    return torch.exp(-squares.clamp(max=50))  # the clamp avoids slow denormals


def hamiltonian(x, p, sigma):
    return (p * (kernel(x, x, sigma) @ p)).sum() / 2


def shoot(x, p, sigma, steps):
    def rates(x, p):
        k = kernel(x, x, sigma)
        pull = k * (p @ p.T)
        return k @ p, 2 / sigma**2 * (pull.sum(1, keepdim=True) * x - pull @ x)

    for _ in range(steps):
        dx, dp = rates(x, p)
        dx, dp = rates(x + dx / steps / 2, p + dp / steps / 2)
        x, p = x + dx / steps, p + dp / steps
    return x, p


def product(a, b, scale):
    def cells(shape):
        i, j, k = shape.vertices[shape.triangles].unbind(1)
        normal = torch.linalg.cross(j - i, k - i) / 2
        signal = shape.signal[shape.triangles].mean(1, keepdim=True)
        place = torch.cat([(i + j + k) / 3 / scale.space_mm, signal / scale.signal_um], 1)
        # A squared dot product of two of these is both areas times the squared cosine.
        return place, normal / normal.norm(dim=1, keepdim=True).sqrt()

    (place_a, normal_a), (place_b, normal_b) = cells(a), cells(b)
    terms = kernel(place_a, place_b, 1) * (normal_a @ normal_b.T).square()
    return terms.sum(1).double().sum()


def distance(a, b, scale):
    return product(a, a, scale) - 2 * product(a, b, scale) + product(b, b, scale)


def register(template, eye, recipe):
    """Register with the optimizer and step sizes of ai.fshape, so that only the sums differ."""
    x, sigma, areas = template.vertices, recipe.deformation_mm, template.vertex_areas()
    strengths, modes = torch.linalg.eigh(kernel(x.double(), x.double(), sigma))
    kept = strengths > 1e-6 * strengths.max()
    to_momenta = (modes[:, kept] / strengths[kept].sqrt()).to(x)
    flow = x.new_zeros(int(kept.sum()), 3, requires_grad=True)
    change = torch.zeros_like(template.signal, requires_grad=True)
    start, unit = template.signal, signal_unit(template, recipe)
    eye, factor = scale_signal(eye, template, recipe)

    for scale in recipe.scales:
        constant = product(eye, eye, scale)

        def costs(scale=scale, constant=constant):
            p, signal = to_momenta @ (flow_unit(recipe).to(x) * flow), start + unit * change
            moved = FShape(shoot(x, p, sigma, 3)[0], signal, template.triangles)
            mismatch = product(moved, moved, scale) - 2 * product(moved, eye, scale) + constant
            yield (
                hamiltonian(x, p, sigma)
                + recipe.residual_weight * (areas * (signal - template.signal).square()).sum()
                + recipe.match_weight * mismatch
            )

        minimize([flow, change], costs, is_final=scale == recipe.scales[-1])
    return (start - factor * (start + unit * change)).double().numpy(force=True)
