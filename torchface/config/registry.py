"""The name of each stage in a config. A new method is one file and one line here."""

from torchface.classifiers.bp import BPNetwork
from torchface.classifiers.centroid import NearestCentroid
from torchface.classifiers.farthest import Farthest
from torchface.classifiers.knn import KNN
from torchface.classifiers.looks import NearestLook
from torchface.classifiers.rbf import RBFNetwork
from torchface.features.align import Align
from torchface.features.codes import Codes
from torchface.features.deep import LandmarkAlign, SFaceEmbedder
from torchface.features.equalize import Equalize
from torchface.features.gabor import Gabor
from torchface.features.ica import ICA
from torchface.features.lda import LDA
from torchface.features.light import Light
from torchface.features.mirror import Mirror
from torchface.features.pca import PCA
from torchface.features.resize import Resize
from torchface.features.tones import Tones
from torchface.features.unit_length import UnitLength
from torchface.features.wccn import WCCN
from torchface.stages.chain import Branches
from torchface.stages.stage import Stage

FEATURES: dict[str, type[Stage]] = {
    "align": Align,
    "branches": Branches,
    "codes": Codes,
    "equalize": Equalize,
    "gabor": Gabor,
    "ica": ICA,
    "landmarks": LandmarkAlign,
    "lda": LDA,
    "light": Light,
    "mirror": Mirror,
    "pca": PCA,
    "resize": Resize,
    "sface": SFaceEmbedder,
    "tones": Tones,
    "unit_length": UnitLength,
    "wccn": WCCN,
}
CLASSIFIERS: dict[str, type[Stage]] = {
    "bp": BPNetwork,
    "centroid": NearestCentroid,
    "farthest": Farthest,
    "knn": KNN,
    "looks": NearestLook,
    "rbf": RBFNetwork,
}
STAGES = FEATURES | CLASSIFIERS
KINDS = {stage: kind for kind, stage in STAGES.items()}
