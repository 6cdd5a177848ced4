"""What the pretrained networks share: they are frozen, and empty until they are filled."""

import threading
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchface.pretrained.onnx_file import OnnxFile
from torchface.pretrained.weights import Weights, fetch

_loading = threading.Lock()


class PretrainedNetwork(nn.Module):
    """A network whose weights never change. Constructing it reads no file.

    A saved model fills it through `load_state_dict`. Otherwise it loads the published weights when it is first run or
    saved.
    """

    weights: ClassVar[Weights]

    def __init__(self) -> None:
        super().__init__()
        self.is_loaded = False

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def load_pretrained(self) -> Self:
        """Fills it with the published weights, unless it is already filled. May raise `WeightsUnavailableError`."""
        with _loading:  # several threads may be the first to run it
            if not self.is_loaded:
                state = self._state_from(OnnxFile(fetch(self.weights)))
                self.load_state_dict({name: tensor.to(self.device) for name, tensor in state.items()})
        return self

    def _state_from(self, file: OnnxFile) -> dict[str, Tensor]:
        """The published tensors as this network's `state_dict`."""
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.is_loaded |= any(name.startswith(prefix) for name in state)
        super()._load_from_state_dict(state, prefix, *args)

    def _save_to_state_dict(self, *args: Any) -> None:
        # A model trained from cached crops has never run its detector, and must still be saved whole.
        self.load_pretrained()
        super()._save_to_state_dict(*args)
