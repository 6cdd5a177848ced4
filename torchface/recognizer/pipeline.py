"""From a picture to a name: detect, embed, compare, decide."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchface.calibration.calibration import Calibration
from torchface.calibration.decision import Match, OtherMatch, Verdict, top_two
from torchface.calibration.policy import MIN_PEOPLE
from torchface.calibration.prior import Prior
from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.preprocessor import FaceCrop, Preprocessor
from torchface.detection.detector import Box
from torchface.errors import UserError, counted, some
from torchface.ops.devices import upload
from torchface.ops.products import inner
from torchface.recognizer.inputs import Label, as_faces, as_pictures, picture_name, require_readable
from torchface.recognizer.priors import prior_for
from torchface.recognizer.provenance import Provenance
from torchface.recognizer.second_opinion import confirming_stages, confirming_threshold
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.executor import learns_anything, run
from torchface.stages.quality import collecting_quality

PICTURES_AT_ONCE = 256
# A second face in one picture gets the same name only at a false-accept rate that is this many times lower.
SECOND_FACE_STRICTNESS = 1000


class Pipeline(nn.Module):
    """The parts of a recognizer, in the order in which a picture meets them, and the methods that use them."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        features: Iterable[Any],
        classifier: Classifier,
        calibration: Calibration,
    ) -> None:
        super().__init__()
        self.preprocessor = preprocessor  # picture -> faces
        self.features = Chain(features)  # face -> embedding
        self.classifier = classifier  # embedding -> a score for each name
        self.calibration = calibration  # scores -> a name, or why not
        self.names: list[Label] = []  # the name of each column of scores
        self.provenance = Provenance()
        self.seed = 0

    def identify(self, images: Any) -> list[Match]:
        """Finds the faces in some pictures, and names or refuses each.

        Parameters
        ----------
        images : array, or list of arrays, PIL images or paths
            The pictures. An array of grey ones is (N, H, W). Floats must lie in 0-1.

        Returns
        -------
        list of Match
            One for each face, with the largest of a picture first. A picture without a face gets one with the reason
            "no_face".
        """
        self.require_fitted()
        return [match for first, faces in self._faces_in(images) for match in self.identify_faces(faces, first)]

    def _faces_in(self, images: Any) -> Iterator[tuple[int, list[list[FaceCrop]]]]:
        """Finds the faces, a batch of pictures at a time. It yields the first picture's index and each one's faces."""
        pictures = as_pictures(images)
        for first in range(0, len(pictures), PICTURES_AT_ONCE):
            found: list[Any] = self.preprocessor(pictures[first : first + PICTURES_AT_ONCE])
            require_readable(
                pictures,
                {i: outcome for i, outcome in enumerate(found, first) if isinstance(outcome, DamagedImageError)},
            )
            yield first, found

    def identify_faces(self, by_picture: Sequence[Sequence[FaceCrop]], first: int = 0) -> list[Match]:
        """Does the work of `identify` on faces that are already cut out. The pictures are numbered from `first`."""
        places = [(index, face.box) for index, faces in enumerate(by_picture, first) for face in faces]
        scores, are_faces, qualities = self.score([face for faces in by_picture for face in faces])
        kept = [index for index, is_face in enumerate(are_faces) if is_face]
        scores = scores if len(kept) == len(scores) else scores[torch.tensor(kept, dtype=torch.int64)]
        seen = self.decide(scores, [places[index] for index in kept], [qualities[index] for index in kept])
        empty = set(range(first, first + len(by_picture))) - {match.image for match in seen}
        return sorted(seen + [Match(None, None, "no_face", index) for index in empty], key=lambda match: match.image)

    @torch.no_grad()
    def score(self, faces: Sequence[FaceCrop]) -> tuple[Tensor, list[bool], Sequence[float | None]]:
        """The faces' (N, classes) scores, whether each looks like a face at all, and the quality of each."""
        if not faces:
            return torch.empty((0, len(self.names))), [], []
        pixels = self.stacked(faces)
        with collecting_quality() as qualities:
            scores = self(pixels)
        return scores, self.calibration.are_faces(pixels).tolist(), qualities or [None] * len(faces)

    def forward(self, faces: Tensor) -> Tensor:
        """(N, classes) scores, in the order of `names`, for (N, C, H, W) faces of the model's size.

        The faces are uint8, or floats in 0-1.
        """
        return run(self.classifier, self.features(upload(as_faces(faces), self.device)))

    def decide(
        self, scores: Tensor, places: Sequence[tuple[int, Box | None]], qualities: Sequence[float | None] = ()
    ) -> list[Match]:
        """Turns each row of scores into a Match. `places` has each face's picture number and box."""
        columns, best, leads = (part.tolist() for part in top_two(scores))
        reasons = self.calibration.reasons(self.gallery_size, columns, best, leads)
        matches = [
            Match(None if reason else self.names[column], score, reason, image, box, self.names[column], quality)
            for column, score, reason, (image, box), quality in zip_longest(columns, best, reasons, places, qualities)
        ]
        return self._with_each_name_once(matches)

    def _with_each_name_once(self, matches: list[Match]) -> list[Match]:
        """Refuses a second match for the same name in one picture, unless its score is very high.

        Two faces in one picture are nearly always two people, and often relatives who look alike. In a mirror or a
        collage they really are one person, and then the score is high enough.
        """
        settings, taken = self.calibration.settings, set()
        if not settings or settings.false_accept_rate == 1:
            return matches
        named = [index for index, match in enumerate(matches) if match.box and not match.reason]
        for index in sorted(named, key=lambda index: -(matches[index].score or 0)):
            match = matches[index]
            if (match.image, match.name) in taken:
                rate = settings.false_accept_rate / SECOND_FACE_STRICTNESS
                if (match.score or 0) < self.calibration.threshold(self.gallery_size, rate=rate):
                    matches[index] = replace(match, name=None, reason="unknown")
            taken.add((match.image, match.name))
        return matches

    # The next methods take the same steps as `identify`, but stop earlier.

    @torch.no_grad()
    def predict(self, images: Any) -> list[Any]:
        """Gives the best name for each picture's largest face. Unlike `identify`, it refuses nobody.

        Parameters
        ----------
        images : array, or list of arrays, PIL images or paths
            The pictures. An array of grey ones is (N, H, W). Floats must lie in 0-1.

        Returns
        -------
        list
            A label for each picture, or None where there is no face.
        """
        self.require_fitted()
        labels: list[Any] = []
        for pixels, has_face in self._largest_faces(images):
            columns = iter(self.classifier.best_columns(self.features(pixels)).tolist() if len(pixels) else ())
            labels += [self.names[next(columns)] if found else None for found in has_face]
        return labels

    @torch.no_grad()
    def embed(self, images: Any) -> Tensor:
        """Gives the embedding of each picture's largest face: the numbers that the classifier compares.

        A picture without a face is an error.

        Parameters
        ----------
        images : array, or list of arrays, PIL images or paths
            The pictures. An array of grey ones is (N, H, W). Floats must lie in 0-1.

        Returns
        -------
        (N, D) tensor
            A row for each picture.
        """
        self._require_features()
        pictures, parts, done = as_pictures(images), [], 0
        for pixels, has_face in self._largest_faces(pictures):
            if missing := [picture_name(pictures, index) for index, found in enumerate(has_face, done) if not found]:
                raise UserError(f"No face was found in {some(missing)}.")
            parts.append(self.features(pixels).flatten(1))
            done += len(has_face)
        return torch.cat(parts) if parts else self.features(self.blank_face()).flatten(1)[:0]

    @torch.no_grad()
    def embed_faces(self, faces: Sequence[FaceCrop]) -> tuple[Tensor, Tensor]:
        """The (N, D) embeddings of faces that are already cut out, and whether each looks like a face at all."""
        pixels = self.stacked(faces)
        return self.features(pixels).flatten(1), self.calibration.are_faces(pixels)

    def verify(self, a: Any, b: Any, false_accept_rate: float = 0.001) -> Verdict:
        """Says whether the largest faces in two pictures are one person's, who need not be known to the model.

        Parameters
        ----------
        a, b : array, PIL image or path
            The two pictures.
        false_accept_rate : float, default 0.001
            The share of pairs of strangers that may be taken for one person.

        Returns
        -------
        Verdict
            The answer, with its score and threshold.
        """
        threshold = self.pair_threshold(false_accept_rate)
        pictures = [*as_pictures(a), *as_pictures(b)]
        if len(pictures) != 2:
            raise UserError("verify compares one picture with one other. For many, use embed.")
        ((_, by_picture),) = self._faces_in(pictures)
        (first, first_boxes), (second, second_boxes) = (
            self._true_faces(faces, picture_name(pictures, index)) for index, faces in enumerate(by_picture)
        )
        scores = self.pair_scores(first, second, false_accept_rate).cpu()
        verdict = Verdict(float(scores[0, 0]) >= threshold, float(scores[0, 0]), threshold)
        verdict.boxes, verdict.face_counts = (first_boxes[0], second_boxes[0]), (len(first), len(second))
        # Every further pair of faces is one more chance of a false match, so the rate is divided by the number of
        # pairs.
        if not verdict.same and scores.max() >= self.pair_threshold(false_accept_rate / scores.numel()):
            row, column = divmod(int(scores.argmax()), len(second))
            verdict.other_match = OtherMatch((first_boxes[row], second_boxes[column]), float(scores.max()))
        return verdict

    def _true_faces(self, faces: Sequence[FaceCrop], picture: str) -> tuple[Tensor, list[Box | None]]:
        """The pixels and boxes of one picture's crops that look like faces. If none does, that is an error."""
        if not faces or not (are_faces := self.calibration.are_faces(pixels := self.stacked(faces))).any():
            raise UserError(f"No face was found in {picture}.")
        return pixels[are_faces], [face.box for face in compress(faces, are_faces.tolist())]

    @torch.no_grad()
    def pair_scores(self, first: Tensor, second: Tensor, false_accept_rate: float) -> Tensor:
        """The (N, M) scores that `verify` compares with its threshold, for N and M faces of the model's size."""
        pixels, sizes = torch.cat([first, second]), [len(first), len(second)]
        scores = self.classifier.similarities(*self.features(pixels).flatten(1).split(sizes))
        if (confirming := confirming_stages(self.features)) is None:
            return scores
        # A pair must pass both the model's threshold and SFace's. SFace's score is shifted so that the two thresholds
        # coincide, and the lower score counts.
        a, b = confirming(pixels).split(sizes)
        shift = self.pair_threshold(false_accept_rate) - confirming_threshold(false_accept_rate)
        return scores.minimum(inner(a, b) + shift)

    def pair_threshold(self, false_accept_rate: float) -> float:
        """The similarity of two embeddings that this share of strangers' pairs reach."""
        self._require_features()
        if not 0 < false_accept_rate < 1:
            raise UserError(f"The false-accept rate should lie between 0 and 1; got {false_accept_rate:g}.")
        people, prior = self.calibration.state.trained_on, self.prior
        if people and not self.calibration.sources(self.features, self.classifier, people, prior).judges_pairs:
            raise UserError(
                f"These features were fitted to only {counted(people, 'person', 'people')}, so all others look alike "
                f"to them. To compare strangers, train on {MIN_PEOPLE} or more, or use the pretrained deep recipe."
            )
        known = self.calibration.state if self.names else prior
        if not (tails := known.pair_tails):
            raise UserError(
                "This model has no threshold for pairs of faces, as it was not calibrated for them. Train it again on "
                "people, without reject: null, or use the pretrained deep recipe."
            )
        return max(tail.threshold(false_accept_rate) for tail in tails)

    def _largest_faces(self, images: Any) -> Iterator[tuple[Tensor, list[bool]]]:
        """Yields, a batch of pictures at a time, the pixels of their largest faces and whether each picture has one."""
        pictures = as_pictures(images)
        if (pixels := self.preprocessor.ready(pictures)) is not None:
            for first in range(0, len(pixels), step := 8 * PICTURES_AT_ONCE):
                yield upload(part := pixels[first : first + step], self.device), [True] * len(part)
            return
        for _, by_picture in self._faces_in(pictures):
            yield self.stacked([faces[0] for faces in by_picture if faces]), list(map(bool, by_picture))

    def stacked(self, faces: Sequence[FaceCrop]) -> Tensor:
        """The faces as (N, C, H, W) uint8, on the model's device."""
        pixels = np.array([face.pixels for face in faces], np.uint8).reshape(-1, *self.preprocessor.shape)
        return upload(torch.from_numpy(pixels), self.device)

    def blank_face(self) -> Tensor:
        """A black (1, C, H, W) input."""
        return torch.zeros((1, *self.preprocessor.shape), dtype=torch.uint8, device=self.device)

    # What the model is made of, and what it has learned.

    @property
    def device(self) -> torch.device:
        """Where it computes."""
        return self.calibration.gate.device

    @property
    def threshold(self) -> float:
        """The least score that earns a name. That of a person who was enrolled later may be higher."""
        return self.calibration.threshold(self.gallery_size)

    @property
    def gallery_size(self) -> int:
        """How many separate chances a stranger has to match. The threshold rises with it."""
        return self.classifier.gallery_size if self.names else 0

    @property
    def people(self) -> bool:
        """Whether the classes are people, and not groups."""
        return self.calibration.people

    @property
    def stages(self) -> Chain:
        """The features and then the classifier."""
        return Chain([*self.features, self.classifier])

    @property
    def prior(self) -> Prior:
        """How strangers were measured to score with this recipe. It is empty if the recipe is not a shipped one."""
        return prior_for(self.preprocessor, self.stages, self.calibration.settings)

    def train(self, mode: bool = True) -> Self:
        """This changes no stage's mode. A recognizer's stages are in training mode only while they are fitted."""
        self.training = mode
        return self

    def __repr__(self) -> str:
        fitted = f", {counted(len(self.names), 'name')}" if self.names else ""
        return f"{type(self).__name__}({self.features!r}, {self.classifier!r}{fitted})"

    def require_fitted(self) -> None:
        """Raises a UserError unless it has been fitted or loaded."""
        if not self.names:
            raise UserError("This Recognizer has learned nothing yet. Call fit first.")

    def _require_features(self) -> None:
        """Raises a UserError if the features cannot be used yet.

        Features that learn nothing need no `fit`, as long as a detector or a setting gives the size of the faces.
        """
        settings = self.preprocessor.settings
        if learns_anything(self.features) or not (settings.size or settings.detect):
            self.require_fitted()
        elif not settings.size:
            self.preprocessor = self.preprocessor.sized_for(())
