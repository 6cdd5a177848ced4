"""The name of each detector in a config's `image.detect`."""

from torchface.detection.cascade import Cascade
from torchface.detection.detector import Detector

DETECTORS: dict[str, type[Detector]] = {"cascade": Cascade}
