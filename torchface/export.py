"""A recognizer as one ONNX file: from cropped faces to scores, with the names and thresholds in its metadata."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from torchface.errors import MissingExtraError, UserError
from torchface.outputs.files import OutputFile
from torchface.recognizer.pipeline import Pipeline
from torchface.stages import executor
from torchface.stages.copying import copy_of

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18
PRODUCER = "torchface"
MAX_BYTES = 2_000_000_000  # what one ONNX file can hold


def export_onnx(model: Pipeline, path: str | Path, overwrite: bool = False) -> None:
    """Writes a fitted Recognizer as an ONNX file. If that fails, a file that was there is left whole.

    The graph takes `faces`, which are (N, C, H, W) float32 in 0-1 at the model's size, and gives (N, names) `scores`.
    Its metadata has the `names`, the `threshold`, each name's own threshold in `thresholds`, and the `margin`, all as
    JSON.

    Parameters
    ----------
    model : Recognizer
        The model.
    path : str or Path
        The file. An earlier export is replaced, and any other file is refused.
    overwrite : bool, default False
        It makes no difference.

    Examples
    --------
    >>> from torchface import export_onnx, run_experiment
    >>> result = run_experiment({"data": {"path": "demo", "people": 5}, "split": {"test": "9-10"}, "reject": None})
    >>> export_onnx(result.model, "model.onnx")
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise MissingExtraError('Export needs the export extra: pip install ".[export]", or pip install onnxscript')
    model.require_fitted()
    for stage in executor.parts(model.stages):
        if stage.why_not_exportable:
            raise UserError(f"{type(stage).__name__} cannot be exported: {stage.why_not_exportable}.")
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UserError(f"{path} should be a file whose name ends in .onnx.")
    output = OutputFile(path, "an export of torchface's", _is_an_export)
    output.check()
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_BYTES:
        raise UserError("This model is over the 2 GB that an ONNX file can hold. Use fewer features, or centroid.")

    proto = _converted(model if model.device.type == "cpu" else copy_of(model).cpu())
    _remove_origins(proto)
    proto.producer_name, proto.producer_version = PRODUCER, ""
    for key, text in _metadata(model).items():
        proto.metadata_props.add(key=key, value=text)
    output.write(proto.SerializeToString())


def _is_an_export(path: Path) -> bool:
    with path.open("rb") as file:
        # The second field of an ONNX file is its producer's name, after the field's tag and the name's length.
        return bytes([0x12, len(PRODUCER)]) + PRODUCER.encode() in file.read(32)


def _metadata(model: Pipeline) -> dict[str, str]:
    calibration, count = model.calibration, len(model.names)
    numbers = {
        "threshold": model.threshold,
        "thresholds": [calibration.threshold(model.gallery_size, column) for column in range(count)],
        "margin": calibration.settings.margin if calibration.settings else 0,
    }
    # JSON has no word for the threshold of a model that names everyone, but its readers round this number to it.
    texts = {key: json.dumps(value).replace("Infinity", "1e999") for key, value in numbers.items()}
    return {"names": json.dumps(model.names)} | texts


@torch.no_grad()
def _converted(model: Pipeline) -> "ModelProto":
    # Tracing would take a batch of one for a fixed size.
    faces = torch.rand((2, *model.preprocessor.shape), generator=torch.Generator())
    any_batch = {0: torch.export.Dim("N")}
    model(faces)  # fills any network that loads its weights on first use
    try:
        with _quiet():
            program = torch.export.export(model, (faces,), dynamic_shapes=[any_batch], strict=False)
            converted = torch.onnx.export(
                program,
                input_names=["faces"],
                output_names=["scores"],
                dynamic_shapes=[any_batch],
                opset_version=OPSET,
                custom_translation_table=_missing_operators(),
                verbose=False,
            )
    except Exception as error:  # a user's stage may raise anything when it is traced
        raise UserError(
            f"This model cannot be exported: {_first_cause(error)}\n"
            "In a stage of your own, forward must use only torch operators that ONNX has, "
            "must not branch on a tensor's values, and must write x.shape[0] for len(x)."
        ) from error
    assert converted
    return converted.model_proto


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line, _, _ = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {first_line}"


def _missing_operators() -> dict[Any, Callable[..., Any]]:
    """Those that `KNN` uses and torch does not translate."""
    from onnxscript import FLOAT, INT64, opset18

    op: Any = opset18

    def stable_sort(x: FLOAT, stable: bool = True, dim: int = -1, descending: bool = False) -> tuple[FLOAT, INT64]:
        # ONNX promises that equal values stay in order.
        return op.TopK(x, op.Gather(op.Shape(x), op.Constant(value_ints=[dim])), axis=dim, largest=int(descending))

    def next_after(x: FLOAT, towards: FLOAT) -> FLOAT:
        limits = torch.finfo(torch.float32)
        step = op.Max(op.Mul(op.Abs(x), op.CastLike(limits.eps, x)), op.CastLike(limits.tiny, x))
        return op.Add(x, op.Mul(op.Sign(op.Sub(towards, x)), step))

    return {torch.ops.aten.sort.stable: stable_sort, torch.ops.aten.nextafter.default: next_after}


def _remove_origins(message: Any) -> None:
    """The exporter notes the stack trace of each part, whose paths would tell the owner's name."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _remove_origins(part)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings, and the graphs that it prints on failure, are about its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
