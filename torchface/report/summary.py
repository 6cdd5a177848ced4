"""A result and its settings as text, for the terminal, the report and TensorBoard."""

from typing import Any

from torchface.config import building, specs, yaml_text
from torchface.config.paths import without_folders
from torchface.config.schema import Config
from torchface.errors import counted, some
from torchface.experiment.result import Result
from torchface.report.wording import distortion_words, method_words, split_words
from torchface.text import exact_percent, percent


def recipe(result: Result) -> str:
    """The stages by name, such as "pca then knn". TensorBoard would show an arrow as its escape code."""

    def name(spec: specs.Spec) -> str:
        ((kind, settings),) = spec.items()
        return " + ".join(settings) if kind == "branches" else settings["type"] if kind == specs.UNREGISTERED else kind

    return " then ".join(map(name, building.describe_chain(result.model.stages)[0]))


def data_sentence(result: Result) -> str:
    counts = result.counts
    groups = f" in {counts['groups']} groups" if "groups" in counts else ""
    people = f"{counts['people']:,} of {counted(counts['people_found'], 'person', 'people')}{groups}"
    if groups and counts["people_found"] == counts["groups"]:  # nothing tells the people apart
        people = counted(counts["groups"], "group")
    images = f"{counts['images']:,} of {counted(counts['images_found'], 'image')}"
    first = some((f"{name} ({count:,})" for name, count in result.image_counts.items()), 4)
    return f"Used {people} and {images} in {result.data_name}: {first}."


def method_sentence(result: Result) -> str:
    if result.pairs:
        return f"Method: {method_words(result.model.stages)}; pairs are compared by the embeddings alone."
    return f"Method: {method_words(result.model.stages)}."


def setting_sentences(result: Result) -> list[str]:
    """The sentences that say which data and which method were tested, and how."""
    sentences = [data_sentence(result), method_sentence(result)]
    if worked_out := result.worked_out:
        values = ", ".join(f"{name} = {value:g}" for name, value in worked_out.items())
        sentences.append(f"Settings that were worked out for the saved model: {values}.")
    if result.config and result.accuracy_kind != "estimate from folds":
        sentences.append(f"Split: {split_words(result.config.split, len(result.split_accuracies))}.")
    if distorted := distortion_words(result.distortion):
        sentences.append(f"The test images were distorted, with {distorted}. The training images were not.")
    return sentences


def sentences(result: Result) -> list[str]:
    return [*setting_sentences(result), accuracy_sentence(result), *further_sentences(result)]


def accuracy_sentence(result: Result) -> str:
    if result.accuracy is None:
        return f"Accuracy: unknown, as there are too few images to hold any out. Trained on all {result.train_count:,}."
    if result.interval:
        detail = f"95% interval {percent(result.interval[0])} to {percent(result.interval[1])}"
    else:
        splits = counted(len(result.split_accuracies), "fold" if result.pairs else "split")
        detail = f"standard deviation {percent(result.spread or 0)} over {splits}"
    rate, trained = f"Accuracy: {percent(result.accuracy)}", f"{result.train_count:,}"
    if result.accuracy_kind == "test set":
        return f"{rate} on {counted(result.test_count, 'test image')} ({detail}), after training on {trained} images."
    return f"{rate}, {result.accuracy_kind} ({detail}). The saved model is trained on all {trained} images."


def further_sentences(result: Result) -> list[str]:
    sentences = _outcome_sentences(result) if result.predictions else []
    if not result.model.people and result.predictions:
        by_class = ", ".join(f"{name} {percent(rate)}" for name, rate in result.class_accuracies.items())
        sentences.append(f"By class: {by_class}.")
    if result.chosen:
        sentences.append(f"Chosen on folds of the training set: {specs.summary(without_folders('', result.chosen))}.")
    if note := result.model.calibration.note:
        sentences.append(note)
    if (verification := result.verification) and result.model.people:
        rates = {rate: verification.tar_at(rate) for rate in result.false_accept_rates}
        reached = [f"{percent(tar)} at {exact_percent(rate)}" for rate, tar in rates.items() if tar is not None]
        sentences.append(
            f"Verification (is this the same person?): equal error rate (EER) {percent(verification.eer)}"
            + (f"; true accepts (TAR) of {', '.join(reached)} false accepts (FAR)." if reached else ".")
        )
    return sentences


def _outcome_sentences(result: Result) -> list[str]:
    outcomes, has_threshold = result.outcomes, bool(result.model.calibration.note)
    sentences = ["That is the rank-1 rate: how often the best match is right, with nobody refused."]
    if outcomes["refused"] or has_threshold or result.strangers:
        remedy = " A higher --false-accept-rate names more." if outcomes["refused"] and has_threshold else ""
        over = "" if result.spread is None else " in all the splits"
        sentences.append(
            f"identify refuses doubtful faces. Of the {result.test_count:,} known faces{over}, it names "
            f"{outcomes['named']:,} rightly ({percent(result.identified or 0)}, the DIR), refuses "
            f"{outcomes['refused']:,} and misnames {outcomes['misnamed']:,}.{remedy}"
        )
    if open_set := result.open_set:
        asked = f"; asked for {exact_percent(open_set.asked)}" if open_set.asked else ""
        sentences.append(
            f"Strangers let in: {outcomes['let_in']:,} of {counted(open_set.stranger_count, 'image')} "
            f"({percent(open_set.false_accept_rate)}, the FPIR{asked})."
        )
    return sentences


def config_values(config: Config, portable: bool = False) -> dict[str, Any]:
    """The settings that repeat a run. With `portable`, paths lose their folders, so that others may see them."""
    data, split = config.data, config.split
    values = config.model_copy(update={"data": data.absolute(), "split": split and split.absolute()}).resolved()
    if not portable:
        return values
    for name, section in values.items():
        if isinstance(section, dict):
            values[name] = {key: value for key, value in section.items() if value is not None}
    return without_folders("", values)


def config_text(result: Result, portable: bool = False) -> str | None:
    """The config as YAML. The `portable` text is for people to read, so it shows worked-out values in place of null."""
    if not result.config:
        return None
    values = config_values(result.config, portable)
    if portable and not result.chosen:
        for name, _, settings in specs.walk([*values["features"], values["classifier"]]):
            settings |= {key: result.worked_out.get(f"{name}.{key}") for key in settings if settings[key] is None}
    return yaml_text.dump(values)
