"""Putting a file of detections in the terms of the dataset that it is scored against."""

from dataclasses import replace

from skyspeck.core.errors import LabelError
from skyspeck.datasets.catalogue import Catalogue
from skyspeck.datasets.dataset import Dataset
from skyspeck.datasets.findings import some
from skyspeck.formats import dota_results
from skyspeck.formats.dota import one_word
from skyspeck.formats.labels import DEFAULT_CLASS, Labels


def in_terms_of(dataset: Dataset, labels: Labels, format_name: str, catalogue: Catalogue) -> Labels:
    """Results with the ids, or the tiles, that they know things by turned into the dataset's names."""
    if format_name == "dota-results":
        return dota_results.untiled(labels, catalogue.has_stem)
    by_id = {scene.id: scene.info.name for scene in dataset.scenes}
    images = [ref._replace(name=ref.name or by_id.get(ref.id) or ref.id or "") for ref in labels.images]
    labels = replace(labels, images=images)
    if labels.class_ids or not all(name.isdigit() and name not in dataset.names for name in labels.names):
        return labels
    ids = dataset.class_ids or {str(n): name for n, name in enumerate(dataset.names, format_name != "yolo")}
    if unknown := [name for name in labels.names if name not in ids]:
        raise LabelError(
            f"{labels.source} has the class id {unknown[0]}, and {dataset.source} has only "
            f"{some(list(ids), 20)}. Give detections with its ids, or with class names."
        )
    return labels.renamed([ids[name] for name in labels.names])


def matched_names(names: list[str], dataset: Dataset) -> list[str]:
    """Detections with no class are of the only one. DOTA's files spell a name with hyphens."""
    spelt = {one_word(name): name for name in dataset.names} | {name: name for name in dataset.names}
    if len(dataset.names) == 1:
        spelt = dict.fromkeys(["", DEFAULT_CLASS], dataset.names[0]) | spelt
    return [spelt.get(name, name or DEFAULT_CLASS) for name in names]
