"""The name of each detector in a config's `image.detect`."""

from torchface.detection.cascade import Cascade
from torchface.detection.detector import Detector
from torchface.detection.yunet import YuNetDetector

DETECTORS: dict[str, type[Detector]] = {"cascade": Cascade, "yunet": YuNetDetector}
