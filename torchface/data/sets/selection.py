"""Choosing people and images from a source."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from torchface.data.sets.samples import Sample
from torchface.data.sets.settings import DataSettings
from torchface.errors import UserError, some, suggest
from torchface.filenames import natural_key, respeller


def owner(sample: Sample) -> str:
    """Whose images the sample is numbered among."""
    return sample.person or sample.label


def select(samples: list[Sample], settings: DataSettings) -> list[Sample]:
    if not settings.selection:
        return samples
    counts = Counter(map(owner, samples))
    people = sorted((name for name in counts if counts[name] >= (settings.min_images or 1)), key=natural_key)
    if not people:
        raise UserError(f"data.min_images is {settings.min_images}, but nobody has more than {max(counts.values())}.")
    if isinstance(settings.people, int):
        if settings.people > len(people):
            raise UserError(
                f"data.people is {settings.people}, but there are {len(people)}. Lower it, or set it to null."
            )
        people = people[: settings.people]
    elif settings.people is not None:
        wanted = list(map(respeller(counts), settings.people))
        if unknown := [name for name in wanted if name not in people]:
            raise UserError(f"data.people: there is nobody named {unknown[0]}. {suggest(unknown[0], people)}")
        people = wanted
    chosen = set(people)
    samples = [sample for sample in samples if owner(sample) in chosen]

    if settings.per_person is not None:
        first = range(1, settings.per_person + 1)
        samples = [samples[index] for index in with_numbers(samples, first, "data.per_person")]
    if settings.images is not None:
        samples = [samples[index] for index in with_numbers(samples, set(settings.images), "data.images")]
    if not samples:
        raise UserError("data.people selects nobody. Name someone, or set it to null.")
    return samples


def with_numbers(samples: Sequence[Sample], numbers: Collection[int], setting: str) -> list[int]:
    """The indices of the samples with these image numbers, all of which everyone must have."""
    held: dict[str, set[int]] = defaultdict(set)
    for sample in samples:
        held[owner(sample)].add(sample.number)
    gaps = {name: next((number for number in numbers if number not in has), None) for name, has in held.items()}
    if missing := [f"{name} has no image {number}" for name, number in gaps.items() if number]:
        raise UserError(f"{setting} asks for images that are missing: {some(missing)}. Add them, or change {setting}.")
    return [index for index, sample in enumerate(samples) if sample.number in numbers]
