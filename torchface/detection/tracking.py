"""Following faces through a video, without searching every whole frame."""

from dataclasses import dataclass
from itertools import count

from PIL import Image

from torchface.detection.cascade import RETRY_ANGLES, Detection, detect, distinct, overlap, scan

# The whole frame is searched this often, so a newcomer is found within a third of a second.
FRAMES_BETWEEN_SEARCHES = 10
# A face that the cascade misses keeps its track for this many frames.
PATIENCE = 10
# Where a face has just been, less evidence is enough.
NEAR_NEIGHBORS = 2


@dataclass
class _Track:
    face: Detection
    missed: int = 0


class Tracker:
    def __init__(self) -> None:
        self.tracks: dict[int, _Track] = {}
        self._numbers = count()
        self._frames = count()

    def update(self, frame: Image.Image) -> dict[int, Detection]:
        """The faces in the next frame, largest first, each under the number of its track.

        One that was missed follows them, where it last was and with a support of 0.
        """
        grey = frame.convert("L")
        found = [face for track in self.tracks.values() for face in _near(grey, track.face)]
        just_lost = len(found) < sum(track.missed == 0 for track in self.tracks.values())
        if next(self._frames) % FRAMES_BETWEEN_SEARCHES == 0 or just_lost:
            found += detect(grey, smallest=max(24, min(grey.size) / 10), retry=not found)

        waiting, seen = dict(self.tracks), {}
        for face in distinct(found):
            number = next((number for number, track in waiting.items() if overlap(face, track.face)), None)
            number = next(self._numbers) if number is None else number
            waiting.pop(number, None)
            self.tracks[number], seen[number] = _Track(face), face
        for number, track in waiting.items():
            track.missed += 1
            if track.missed > PATIENCE:
                del self.tracks[number]
            elif not any(overlap(track.face, face) for face in seen.values()):
                seen[number] = track.face._replace(support=0)
        return seen


def _near(grey: Image.Image, last: Detection) -> list[Detection]:
    """The best face close to where one last was. A narrow range of sizes would let the box drift."""
    left, top = round(last.x - last.side), round(last.y - last.side)
    window = grey.crop((left, top, left + round(2 * last.side), top + round(2 * last.side)))
    for angle in dict.fromkeys((last.angle, 0, *RETRY_ANGLES)):
        if found := scan(window, max(20, last.side / 2), angle, NEAR_NEIGHBORS):
            best = max(found, key=lambda face: face.support)
            return [best._replace(x=best.x + left, y=best.y + top)]
    return []
