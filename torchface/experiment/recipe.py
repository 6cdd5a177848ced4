"""Telling photos from cropped faces, for data that comes without a config."""

from collections import Counter
from typing import Literal

import numpy as np
from PIL import Image

from torchface.data.images.decoding import DamagedImageError, as_image, decode
from torchface.data.images.loading import DetectionStatus
from torchface.data.images.preprocessor import ImageSettings, Preprocessor, spaced_indices
from torchface.data.sets.dataset import FaceDataset
from torchface.detection.cascade import Cascade
from torchface.errors import MissingExtraError, UserError
from torchface.ops.threads import in_threads

SAMPLE = 24
# A picture that is narrower than this is too small for the detector, and too small to show a scene.
MIN_SIDE = 64
# Research face sets come in sizes up to this. If no detector is installed, such pictures are taken for cropped faces.
MAX_THUMBNAIL_SIDE = 128
# A larger picture is never taken for a cropped face, even if no face is found in it. An error is better than a model
# that learns backgrounds.
MAX_CROP_SIDE = 256
# The detector's box covers less of a scene than this. It typically covers 0.58 of an ORL crop, and 0.3 to 0.5 of a
# passport-style portrait.
SCENE_SHARE = 0.33
PORTRAIT_SHARE = 0.52
THUMBNAIL_PORTRAIT_SHARE = 0.42
# The classic studio sets are grey. Crops in colour mostly come from everyday photos, where the pretrained network is
# far ahead. They must be this large, their channels must differ by this many levels, and it must find their faces.
MIN_COLOUR_SIDE, MIN_COLOURFULNESS, FOUND_SHARE = 48, 3, 0.8


def kind_of_pictures(dataset: FaceDataset) -> Literal["photos", "colour crops", "crops"]:
    """Whether the pictures are photos or cropped faces. They are photos if many are scenes, or most are portraits."""

    def framing(index: int) -> tuple[str, bool] | None:
        try:
            image = as_image(dataset.source.content(dataset.samples[index]))
            return _framing(image), min(image.size) >= MIN_COLOUR_SIDE and _has_colour(image)
        except DamagedImageError:
            return None

    found = list(filter(None, in_threads(framing, spaced_indices(len(dataset), SAMPLE))))
    votes = Counter(kind for kind, _ in found)
    if 4 * votes["scene"] > votes.total() or 2 * votes["crop"] < votes.total():
        return "photos"
    return "colour crops" if 2 * sum(has_colour for _, has_colour in found) > len(found) else "crops"


def finds_faces(dataset: FaceDataset) -> bool:
    """Whether the pretrained detector finds a face in nearly all of a sample of the pictures."""
    preprocessor = Preprocessor(ImageSettings(detect="yunet", color=True)).sized_for(())
    status = dataset.read(spaced_indices(len(dataset), SAMPLE), preprocessor).status
    return bool((status < DetectionStatus.NONE).sum() >= FOUND_SHARE * (status != DetectionStatus.DAMAGED).sum())


def _has_colour(image: Image.Image) -> bool:
    """Grey pictures are often saved as RGB, so it is the pixels that tell."""
    pixels = np.asarray(decode(image, color=True).resize((32, 32)))
    return bool(np.ptp(pixels, axis=2).mean() > MIN_COLOURFULNESS)


def _framing(image: Image.Image) -> Literal["scene", "portrait", "crop"]:
    is_thumbnail = max(image.size) <= MAX_THUMBNAIL_SIDE
    if is_thumbnail and min(image.size) < MIN_SIDE:
        return "crop"
    image = decode(image, color=False)
    image.thumbnail((640, 640))
    try:
        (faces,) = Cascade().detect([image])
    except MissingExtraError as error:
        if is_thumbnail:
            return "crop"
        raise UserError(
            f"These pictures may be uncropped photos. {error} If they are cropped faces, add --config robust."
        ) from None
    if not faces:
        return "scene" if max(image.size) > MAX_CROP_SIDE else "crop"
    share = faces[0].width ** 2 / (image.width * image.height)
    if is_thumbnail:
        return "portrait" if share < THUMBNAIL_PORTRAIT_SHARE else "crop"
    return "scene" if share < SCENE_SHARE else "portrait" if share < PORTRAIT_SHARE else "crop"
