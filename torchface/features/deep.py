"""The pretrained networks as stages. They learn nothing, so each sees each face once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.detection.landmarks import align, find_landmarks
from torchface.ops.filters import resize
from torchface.pretrained import balance
from torchface.pretrained.sface import CPU_BATCH, FACE_SIDE, GPU_BATCH, SFace
from torchface.pretrained.yunet import YuNet
from torchface.settings import checked
from torchface.stages.imaging import ImageStage
from torchface.stages.quality import report_quality

# Where the eyes, the nose and the mouth's corners usually are in a tight crop, in shares of its width and height.
USUAL_LANDMARKS = ((0.26, 0.23), (0.74, 0.23), (0.5, 0.51), (0.32, 0.8), (0.68, 0.8))


class _NetworkStage(ImageStage):
    def checked_input(self, x: object) -> Tensor:
        return super().checked_input(x).float()

    def rows_at_once(self, x: Tensor) -> int:
        return CPU_BATCH if x.is_cpu else GPU_BATCH


class SFaceEmbedder(_NetworkStage):
    """The pretrained SFace: (N, C, H, W) faces that are aligned as it expects -> (N, 128) embeddings.

    They are OpenCV's, at unit length, unless they are `balanced`. Those are evened out so that babies, blurred faces
    and other hard kinds do not all look alike. They have a length of 1 or less, and are compared by the dot product.

    The `yunet` detector aligns the faces in photos, and the `landmarks` stage those that are already cropped.
    """

    is_pretrained = True

    axes: Tensor

    @checked
    def __init__(self, balanced: bool = False) -> None:
        super().__init__()
        self.balanced = balanced
        self.network = SFace()
        # A model keeps the axes that its templates were made with.
        self.register_buffer("axes", balance.shipped_axes().clone(), persistent=balanced)

    def rows_at_once(self, x: Tensor) -> int:
        return GPU_BATCH  # on a CPU, the network shares these out among the cores

    def forward(self, x: Tensor) -> Tensor:
        raw = self.network.embed(resize(x, (FACE_SIDE, FACE_SIDE)).expand(-1, 3, -1, -1))
        report_quality(self, balance.face_quality(raw, self.axes))
        return balance.balanced(raw, self.axes) if self.balanced else F.normalize(raw)


class LandmarkAlign(_NetworkStage):
    """Aligns cropped faces on the five landmarks that YuNet finds: (N, C, H, W) -> (N, 3, 112, 112).

    Where it finds none, as in the dark, it takes them to be where they usually are in a tight crop.
    """

    usual: Tensor

    @checked
    def __init__(self) -> None:
        super().__init__()
        self.network = YuNet()
        self.register_buffer("usual", torch.tensor(USUAL_LANDMARKS))

    def forward(self, x: Tensor) -> Tensor:
        landmarks, found = find_landmarks(self.network, x)
        usual = torch.stack([self.usual[:, 0] * x.shape[3], self.usual[:, 1] * x.shape[2]], dim=1)
        return align(x, torch.where(found[:, None, None], landmarks, usual))
