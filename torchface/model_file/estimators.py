"""Fitted scikit-learn estimators as bytes. skops stores them without pickle, so loading one runs no code of its own."""

import sys
from typing import Any

import torch
from torch import Tensor

from torchface.errors import MissingExtraError, UserError
from torchface.stages.estimators import is_estimator


def encode_estimator(estimator: Any) -> Tensor:
    """Turns an estimator into bytes. It raises a TypeError if a part could not be loaded again, such as a function."""
    content = _skops().dumps(estimator)
    if foreign := [name for name in _skops().get_untrusted_types(data=content) if not _is_part_of_an_estimator(name)]:
        raise TypeError(f"cannot save {foreign[0]}")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def decode_estimator(encoded: Tensor, is_expected: bool) -> Any:
    """Rebuilds an estimator from its bytes.

    skops does not consider every type safe. The compiled code of a forest's trees, for example, trusts the arrays that
    it is given. Such types are loaded only if the estimator `is_expected`, which the user shows by supplying its class.
    """
    content = encoded.numpy().tobytes()
    doubtful = _skops().get_untrusted_types(data=content)
    if doubtful and not is_expected:
        raise UserError(
            f"it holds a {doubtful[0]}, which is loaded only on request. If you trust the file, pass the estimator "
            "again, as in Recognizer.load(path, modules=[RandomForestClassifier()])."
        )
    return _skops().loads(content, trusted=list(filter(_is_part_of_an_estimator, doubtful)))


def _is_part_of_an_estimator(name: str) -> bool:
    """Whether it names a class of scikit-learn's or an estimator of the user's. Nothing is imported to find out."""
    module, _, attribute = name.rpartition(".")
    cls = getattr(sys.modules.get(module), attribute, None)
    return isinstance(cls, type) and (cls.__module__.startswith("sklearn.") or is_estimator(cls))


def _skops() -> Any:
    try:
        import skops.io
    except ImportError:
        raise MissingExtraError(
            'A model with a scikit-learn estimator needs the sklearn extra: pip install ".[sklearn]"'
        ) from None
    return skops.io
