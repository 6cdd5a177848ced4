"""Mirrored copies of the training images."""

from torch import Tensor

from torchface.errors import notify
from torchface.ops.streams import map_batches
from torchface.settings import Count, Share, checked
from torchface.stages.feature_set import FeatureSet
from torchface.stages.imaging import require_images
from torchface.stages.stage import Augmentation


class Mirror(Augmentation):
    """Adds a mirrored copy of each training image, and leaves test images as they are.

    The copies teach later stages that a face which turns the other way is still the same person. They are made when a
    Recognizer is fitted.

    Parameters
    ----------
    weight : float, default 1
        How much WCCN counts each copy. Other stages take a copy as one more image.
    up_to : int, default 3000
        A training set of more images than this gets no copies, since it would gain little at twice the cost.

    Examples
    --------
    >>> from torchface import KNN, FaceDataset, Mirror, Recognizer
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> model = Recognizer([Mirror()], KNN(), reject=None).fit(x, y)
    >>> len(model.classifier.gallery)
    200
    """

    @checked
    def __init__(self, weight: Share = 1.0, up_to: Count = 3000) -> None:
        super().__init__()
        self.weight = weight
        self.up_to = up_to

    def augment(self, data: FeatureSet) -> FeatureSet:
        if data.whole_count > self.up_to:
            notify(
                f"No mirrored copies were made, as there are over {self.up_to:,} images. Raise mirror.up_to to get them"
            )
            return data
        return data.with_copies(self, lambda x: map_batches(self._mirrored, x), self.weight)

    def _mirrored(self, x: Tensor) -> Tensor:
        return require_images(x, self).flip(3)
