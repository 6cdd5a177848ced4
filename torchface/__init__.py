"""Classical face recognition in PyTorch."""

from importlib import import_module
from typing import Any

# Public names load on first use, so that `torchface --help` needs no torch.
_HOMES = {
    "Align": "features.align",
    "BPNetwork": "classifiers.bp",
    "Branches": "stages.chain",
    "CRC": "classifiers.crc",
    "Classifier": "stages.classifier",
    "Codes": "features.codes",
    "Equalize": "features.equalize",
    "FaceDataset": "data.sets.dataset",
    "Farthest": "classifiers.farthest",
    "Gabor": "features.gabor",
    "ICA": "features.ica",
    "KNN": "classifiers.knn",
    "KernelPCA": "features.kernel_pca",
    "LBP": "features.lbp",
    "LDA": "features.lda",
    "LPP": "features.lpp",
    "LRC": "classifiers.lrc",
    "LandmarkAlign": "features.deep",
    "Library": "library.library",
    "Light": "features.light",
    "Match": "calibration.decision",
    "Mirror": "features.mirror",
    "NMF": "features.nmf",
    "NPE": "features.npe",
    "NearestCentroid": "classifiers.centroid",
    "NearestLook": "classifiers.looks",
    "PCA": "features.pca",
    "PCA2D": "features.pca2d",
    "RBFNetwork": "classifiers.rbf",
    "Recognizer": "recognizer.model",
    "Resize": "features.resize",
    "SFaceEmbedder": "features.deep",
    "SRC": "classifiers.src",
    "SVM": "classifiers.svm",
    "Stage": "stages.stage",
    "Tones": "features.tones",
    "UnitLength": "features.unit_length",
    "UserError": "errors",
    "Verdict": "calibration.decision",
    "WCCN": "features.wccn",
    "compare": "experiment.comparison",
    "evaluate": "experiment.evaluation",
    "export_onnx": "export",
    "figures": "report.figures",
    "identify_video": "video",
    "register": "config.plugins",
    "run_experiment": "experiment.run",
    "write_comparison": "report.comparison_folder",
    "write_run": "report.run_folder",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchface' has no attribute {name!r}")
    return getattr(import_module(f"torchface.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
