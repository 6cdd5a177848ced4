"""Made-up impostors, for a gallery with too few people to play each other's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import generator, upload
from torchface.stages.inputs import to_float

# How much a made-up face is warped and shaded. The first is the standard deviation of the shifts, in halves of the
# face's width, and the second that of the logarithm of the brightness. At these strengths, blends score as real
# strangers do, on average over ten recipes and five face sets.
BEND, SHADE = 0.1, 0.15
# A face that is not blended is changed this much more, or it would still be its owner's.
ALONE = 1.5
# The warp and the shade are drawn at a grid of this many points a side, and run smoothly between them. That is about
# one point for each feature of a face.
KNOTS = 6
# A blend takes whole regions from each face. Finer ones gave faces that scored lower than strangers do.
BLEND_KNOTS = 3


def synthetic_impostors(faces: Tensor, count: int, blended: bool = True) -> Tensor:
    """(count, C, H, W) floats from some (N, C, H, W) faces.

    Blends of two bent faces fall between the people of the gallery, as real strangers do. Single faces, bent further,
    fall beyond them, which is where a network's outputs are highest.
    """
    random, faces, strength = generator(0), to_float(faces), 1 if blended else ALONE

    def smooth_noise(channels: int, knots: int = KNOTS) -> Tensor:
        coarse = upload(torch.randn((count, channels, knots, knots), generator=random), faces.device)
        return F.interpolate(coarse.to(faces.dtype), faces.shape[2:], mode="bicubic", align_corners=True)

    def bent(order: Tensor) -> Tensor:
        x = faces[order]
        grid = F.affine_grid(torch.eye(2, 3, device=x.device, dtype=x.dtype).expand(count, 2, 3), list(x.shape), False)
        grid = grid + strength * BEND * smooth_noise(2).permute(0, 2, 3, 1)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=False)

    x = bent(torch.arange(count) * len(faces) // count)
    if blended:
        x = torch.lerp(
            x,
            bent(torch.randint(len(faces), (count,), generator=random)).flip(3),
            smooth_noise(1, BLEND_KNOTS).sigmoid(),
        )
    return (x * (strength * SHADE * smooth_noise(1)).exp()).clamp(0, 1)
