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
    """The pretrained SFace network, which describes a face by 128 numbers.

    It takes (N, C, H, W) faces that are already aligned, and learns nothing. The `yunet` detector aligns the faces in
    photos, and LandmarkAlign those that are already cropped.

    Parameters
    ----------
    balanced : bool, default False
        False gives OpenCV's embeddings, of length 1. True evens them out, so that babies, blurred faces and other hard
        kinds do not all look alike. Those have a length of 1 or less, and are compared by their dot product.

    References
    ----------
    Zhong and others, "SFace: sigmoid-constrained hypersphere loss for robust face recognition", 2021.

    Examples
    --------
    >>> from torchface import FaceDataset, LandmarkAlign, SFaceEmbedder
    >>> x = FaceDataset("demo", size=(112, 92), people=10).load() / 255
    >>> SFaceEmbedder(balanced=True)(LandmarkAlign()(x[:2])).shape
    torch.Size([2, 128])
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
    """Aligns cropped faces for SFace, on the eyes, nose and mouth that the pretrained YuNet finds.

    Where it finds none, as in the dark, it takes them to be where they usually are in a tight crop. It takes (N, C, H,
    W) images, gives (N, 3, 112, 112) ones, and learns nothing.

    References
    ----------
    Wu, Peng and Yu, "YuNet: a tiny millisecond-level face detector", 2023.

    Examples
    --------
    >>> from torchface import FaceDataset, LandmarkAlign
    >>> x = FaceDataset("demo", size=(112, 92), people=10).load() / 255
    >>> LandmarkAlign()(x[:2]).shape
    torch.Size([2, 3, 112, 112])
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
