"""Made-up impostors, for a gallery with too few people to play each other's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import generator, upload
from torchface.stages.inputs import to_float

# The deviation of a bend, in half-widths of the face. At this strength, blends scored as real strangers do, on
# average over eleven recipes and four face sets. Light and shade change by half as much again.
BEND = 0.1


def synthetic_impostors(faces: Tensor, count: int, blended: bool = True) -> Tensor:
    """(count, C, H, W) floats from some (N, C, H, W) faces.

    Blends of two bent faces fall between the people of the gallery, as real strangers do. Single faces, bent further,
    fall beyond them, which is where a network's outputs are highest.
    """
    random, faces = generator(0), to_float(faces)

    def smooth_noise(channels: int, knots: int) -> Tensor:
        coarse = upload(torch.randn((count, channels, knots, knots), generator=random), faces.device)
        return F.interpolate(coarse.to(faces.dtype), faces.shape[2:], mode="bicubic", align_corners=True)

    def bent(order: Tensor, strength: float) -> Tensor:
        x = faces[order]
        grid = F.affine_grid(torch.eye(2, 3, device=x.device, dtype=x.dtype).expand(count, 2, 3), list(x.shape), False)
        grid = grid + strength * smooth_noise(2, 6).permute(0, 2, 3, 1)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=False)

    def shaded(x: Tensor, strength: float) -> Tensor:
        return (x * (1.5 * strength * smooth_noise(1, 5)).exp()).clamp(0, 1)

    each, partners = torch.arange(count) * len(faces) // count, torch.randint(len(faces), (count,), generator=random)
    if not blended:
        return shaded(bent(each, 1.5 * BEND), 1.5 * BEND)
    return shaded(torch.lerp(bent(each, BEND), bent(partners, BEND).flip(3), smooth_noise(1, 3).sigmoid()), BEND)
