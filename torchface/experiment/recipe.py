"""Choosing a shipped config for data that comes without one."""

from torchface.data.images.decoding import DamagedImageError, as_image, decode
from torchface.data.images.preprocessor import spread
from torchface.data.sets.dataset import FaceDataset
from torchface.detection.cascade import Cascade
from torchface.errors import MissingExtraError, UserError
from torchface.ops.threads import in_threads

SAMPLE = 24
# A picture this small holds no scene, and needs no detector to say so.
MAX_CROP_SIDE = 128
# In a cropped picture, the detector's box covers more of the area than this.
MIN_FACE_AREA = 0.33


def recipe_for(dataset: FaceDataset) -> str:
    """ "photos" if a fair share of the pictures show more than a face, and otherwise "robust"."""

    def is_uncropped(index: int) -> bool | None:
        try:
            image = as_image(dataset.source.content(dataset.samples[index]))
            if max(image.size) <= MAX_CROP_SIDE:
                return False
            image = decode(image, color=False)
        except DamagedImageError:
            return None
        image.thumbnail((640, 640))
        (faces,) = Cascade().detect([image])
        # Where no face is found, a large picture is still no crop: better an error than a model of backgrounds.
        return faces[0].width ** 2 < MIN_FACE_AREA * image.width * image.height if faces else max(image.size) > 256

    try:
        votes = [vote for vote in in_threads(is_uncropped, spread(len(dataset), SAMPLE)) if vote is not None]
    except MissingExtraError as error:
        raise UserError(
            f"These pictures may be uncropped photos. {error} If they are cropped faces, add --config robust."
        ) from None
    return "photos" if sum(votes) * 4 > len(votes) else "robust"
