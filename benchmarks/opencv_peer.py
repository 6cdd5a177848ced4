"""YuNet and SFace through OpenCV, as a skilled user would put them together."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import numpy_helper

from torchface.pretrained.weights import SFACE, YUNET, fetch

# OpenCV's recommended cosine for "the same person".
SAME_PERSON = 0.363
# libjpeg can decode straight to these fractions of the size, which is much quicker than shrinking afterwards.
READ_FLAGS = {1: cv2.IMREAD_COLOR, 2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4}


def float32_graph(path: Path) -> bytes:
    """The model with plain float32 weights. As published, onnxruntime refuses both files, and OpenCV SFace's."""
    model = onnx.load(path)
    graph = model.graph
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            codes, scales, zero_points = (values[name] for name in node.input)
            block = codes.shape[-1] // scales.shape[-1]
            values[node.output[0]] = (codes.astype("f4") - zero_points.repeat(block, -1)) * scales.repeat(block, -1)
        elif node.op_type == "Reshape" and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]].reshape(values[node.input[1]])
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(value, name) for name, value in values.items() if name in used]
    plain = onnx.helper.make_graph(nodes, graph.name, graph.input[:1], graph.output, tensors)
    return onnx.helper.make_model(plain, opset_imports=model.opset_import, ir_version=10).SerializeToString()


class OpenCVPeer:
    """Finds and embeds faces.

    `threshold` is the least score of a face; 0.9 is OpenCV's default. Pictures are searched at `1 / shrink` of their
    size, where `shrink` is 1, 2 or 4. Faces are cut from the whole picture, unless `draft` has it decoded small.
    """

    def __init__(self, threshold: float = 0.9, shrink: int = 1, draft: bool = False) -> None:
        self.shrink, self.draft = shrink, draft
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.detector = cv2.FaceDetectorYN.create(str(fetch(YUNET)), "", (320, 320), threshold)
            except cv2.error:  # OpenCV 4.10 cannot read weights that are quantised in blocks
                (graph := Path(folder, "yunet.onnx")).write_bytes(float32_graph(fetch(YUNET)))
                self.detector = cv2.FaceDetectorYN.create(str(graph), "", (320, 320), threshold)
            (graph := Path(folder, "sface.onnx")).write_bytes(float32_graph(fetch(SFACE)))
            self.recognizer = cv2.FaceRecognizerSF.create(str(graph), "")

    def faces(self, path: str | Path) -> list[tuple[tuple[float, ...], np.ndarray]]:
        """Each face's box (x, y, width, height) and unit-length embedding, largest first."""
        scale = self.shrink if self.draft else 1
        image = cv2.imread(str(path), READ_FLAGS[scale])
        return [
            (tuple((face[:4] * scale).tolist()), self.embed(self.recognizer.alignCrop(image, face)))
            for face in self.detect(image, self.shrink // scale)
        ]

    def detect(self, image: np.ndarray, shrink: int = 1) -> list[np.ndarray]:
        """OpenCV's row for each face in a BGR picture (box, five landmarks, score), largest first."""
        if shrink > 1:
            image = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        self.detector.setInputSize(image.shape[1::-1])
        _, faces = self.detector.detect(image)
        if faces is None:
            return []
        faces[:, :-1] *= shrink
        return sorted(faces, key=lambda face: -face[2])

    def embed(self, crop: np.ndarray) -> np.ndarray:
        """The unit-length embedding of an aligned 112x112 BGR face."""
        embedding = self.recognizer.feature(crop)[0]
        return embedding / np.linalg.norm(embedding)
