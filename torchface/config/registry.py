"""The name of each stage in a config."""

from torchface.classifiers.bp import BPNetwork
from torchface.classifiers.centroid import NearestCentroid
from torchface.classifiers.crc import CRC
from torchface.classifiers.farthest import Farthest
from torchface.classifiers.knn import KNN
from torchface.classifiers.looks import NearestLook
from torchface.classifiers.lrc import LRC
from torchface.classifiers.rbf import RBFNetwork
from torchface.classifiers.src import SRC
from torchface.classifiers.svm import SVM
from torchface.features.align import Align
from torchface.features.codes import Codes
from torchface.features.deep import LandmarkAlign, SFaceEmbedder
from torchface.features.equalize import Equalize
from torchface.features.gabor import Gabor
from torchface.features.ica import ICA
from torchface.features.kernel_pca import KernelPCA
from torchface.features.lbp import LBP
from torchface.features.lda import LDA
from torchface.features.light import Light
from torchface.features.lpp import LPP
from torchface.features.mirror import Mirror
from torchface.features.nmf import NMF
from torchface.features.npe import NPE
from torchface.features.pca import PCA
from torchface.features.pca2d import PCA2D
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
    "kernel_pca": KernelPCA,
    "landmarks": LandmarkAlign,
    "lbp": LBP,
    "lda": LDA,
    "light": Light,
    "lpp": LPP,
    "mirror": Mirror,
    "nmf": NMF,
    "npe": NPE,
    "pca": PCA,
    "pca2d": PCA2D,
    "resize": Resize,
    "sface": SFaceEmbedder,
    "tones": Tones,
    "unit_length": UnitLength,
    "wccn": WCCN,
}
CLASSIFIERS: dict[str, type[Stage]] = {
    "bp": BPNetwork,
    "centroid": NearestCentroid,
    "crc": CRC,
    "farthest": Farthest,
    "knn": KNN,
    "looks": NearestLook,
    "lrc": LRC,
    "rbf": RBFNetwork,
    "src": SRC,
    "svm": SVM,
}
STAGES = FEATURES | CLASSIFIERS
KINDS = {stage: kind for kind, stage in STAGES.items()}

# Users could register stages under these names before they were built in, and such a stage still gets its name. The
# built-in one is then known by its full name, such as torchface-lpp. Model files always use that.
SHARED_NAMES = {"crc", "kernel_pca", "lbp", "looks", "lpp", "lrc", "nmf", "npe", "pca2d", "src", "svm"}
FULL_NAMES = {kind: f"torchface-{kind}" if kind in SHARED_NAMES else kind for kind in STAGES}
BY_FULL_NAME = {FULL_NAMES[kind]: stage for kind, stage in STAGES.items()}
