"""Following faces through a video, without searching every whole frame."""

from dataclasses import dataclass
from itertools import count

from PIL import Image

from torchface.detection.detector import Detection, Detector, distinct

# The whole frame is searched this often, so a newcomer is found within a third of a second.
FRAMES_BETWEEN_SEARCHES = 10
# A face that the detector misses keeps its track for this many frames.
PATIENCE = 10


@dataclass
class _Track:
    face: Detection
    missed: int = 0


class Tracker:
    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.tracks: dict[int, _Track] = {}
        self._numbers = count()
        self._frames = count()

    def update(self, frame: Image.Image) -> dict[int, Detection]:
        """The faces in the next frame, largest first, by the numbers of their tracks.

        A face that was missed in this frame comes last. It stays where it was, and has a score of 0.
        """
        found = self.detector.follow(frame, [track.face for track in self.tracks.values()])
        just_lost = len(found) < sum(track.missed == 0 for track in self.tracks.values())
        if next(self._frames) % FRAMES_BETWEEN_SEARCHES == 0 or just_lost:
            found += self.detector.search(frame, found)

        waiting, seen = dict(self.tracks), {}
        for face in distinct(found):
            number = next((number for number, track in waiting.items() if face.overlaps(track.face)), None)
            number = next(self._numbers) if number is None else number
            waiting.pop(number, None)
            self.tracks[number], seen[number] = _Track(face), face
        for number, track in waiting.items():
            track.missed += 1
            if track.missed > PATIENCE:
                del self.tracks[number]
            elif not any(map(track.face.overlaps, seen.values())):
                seen[number] = track.face._replace(score=0)
        return seen
