"""Asking which of several readings of a set is meant."""

from collections import Counter

from torchface.errors import UserError, counted, some

# For each setting, as typed after --set, the class that it would give each image.
Readings = dict[str, list[str]]

UNLABELLED_HINT = "If nothing tells who is who, `torchface cluster` groups photos by person."


def which_reading(problem: str, readings: Readings, otherwise: str = "") -> UserError:
    """An error that shows what each setting would give. Of settings that give the same, only the first is shown."""
    choices: dict[tuple[str, ...], str] = {}
    for setting, labels in readings.items():
        counts = Counter(labels)
        shown = some((f"{name} ({count:,})" for name, count in counts.items()), 3)
        choices.setdefault(tuple(labels), f"  For {counted(len(counts), 'person', 'people')}, {shown}: --set {setting}")
    return UserError("\n".join(filter(None, [problem, *choices.values(), otherwise])))
