"""Opening or making a project, with the images, labels and model that the command names."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from skyspeck import analysis, projects
from skyspeck.api.keywords import PathArg
from skyspeck.api.model import load
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import note
from skyspeck.core.objects import Kind
from skyspeck.core.options import LabelOptions
from skyspeck.core.text import counted, first_few
from skyspeck.core.urls import is_url, plain_path
from skyspeck.datasets.project.database import is_project, put_setting
from skyspeck.detection.resolution import check_gsd
from skyspeck.imagery.find import find_images
from skyspeck.imagery.source import ImageSource
from skyspeck.models.store import locate_model, read_card
from skyspeck.projects.edits import KindEdit
from skyspeck.projects.images import add_images
from skyspeck.projects.importing import import_labels
from skyspeck.projects.learning.rounds import ALLOW_COARSE
from skyspeck.projects.project import Project, check_new_folder


@contextmanager
def open_project(
    folder: Path,
    images: Sequence[PathArg],
    model: PathArg | None,
    labels: str | None,
    options: LabelOptions,
    allow_coarse: bool = False,
) -> Iterator[Project]:
    """Yield a project that no other studio can open meanwhile. A new one is removed if it can't be set up."""
    if options.boxes not in (None, *get_args(Kind)):
        raise SettingsError(f"--boxes is upright, oriented or points, not {options.boxes}.")
    survey = None
    if is_new := not is_project(folder):
        check_new_folder(folder)
        survey = analysis.open_survey(folder) if folder.is_dir() and analysis.is_survey(folder) else None
        if not (images or survey):
            raise SettingsError(f"{folder} is not a project yet. Name the images or the folder to label.")
    sources = find_images(images, options) if images else []
    path = None if model is None else locate_model(model)
    card = path and (read_card(path) if path.is_dir() else load(path, "cpu").card)
    with ExitStack() as stack:
        earlier = set(folder.iterdir()) if folder.is_dir() else None
        project = stack.enter_context(Project.create(folder) if is_new else Project.open(folder))
        stack.enter_context(project.serving())
        try:
            if survey:
                projects.set_up_for_survey(project, survey, with_images=not sources)
            _add_images(project, sources, options.or_bands(card.band_numbers if card and is_new else None))
            if allow_coarse:
                with project.writing() as database:
                    put_setting(database, ALLOW_COARSE, True)
            if card and not project.setting(ALLOW_COARSE):
                for scene in project.scenes:
                    check_gsd(card, scene.info)
            if labels is not None:
                for line in import_labels(project, labels, options, restore_deleted=False).lines():
                    note(f"{labels}: {line}")
            if path and card:
                project.set_initial_model(path, card)
            if options.boxes and options.boxes != project.kind:
                project.apply([KindEdit(after=options.boxes)])
        except BaseException:
            if is_new:
                stack.close()
                _remove_new_files(folder, earlier)
            raise
        _note_unusable_images(project)
        if not is_new:
            _note_servers(project)
        yield project


def _add_images(project: Project, sources: Sequence[ImageSource], options: LabelOptions) -> None:
    """Add images, by default in the bands that the scenes share. With none, apply any options to all."""
    scenes = project.scenes
    if not sources and (options.bands or options.gsd):
        sources = [replace(scene.source, gsd=options.gsd) for scene in scenes]
    # A folder of images may hold the project, whose exports are not imagery to label.
    if (exports := project.folder / "exports").exists():
        sources = [each for each in sources if exports not in Path(each.location).resolve().parents]
    shared = {scene.source.bands for scene in scenes}
    bands = tuple(options.bands) if options.bands else shared.pop() if len(shared) == 1 else None
    result = add_images(project, [replace(each, bands=bands) for each in sources]) if sources else None
    if scenes and result and result.added:
        note(f"Added {counted(result.added, 'image')} to {project.folder.name}.")


def _note_unusable_images(project: Project) -> None:
    states = {scene.info.name: scene.state() for scene in project.scenes}
    for state, sentence in (
        ("missing", "Could not find {}: {}. The labels are kept. Give the images where they are now."),
        ("changed", "The file has changed for {}: {}. The labels are kept. Check them in the studio."),
    ):
        if names := [name for name, own in states.items() if own == state]:
            note(sentence.format(counted(len(names), "image"), first_few(names)))


def _note_servers(project: Project) -> None:
    """Name the servers that a reopened project reads from, since it may be someone else's."""
    urls = [scene.source.location for scene in project.scenes if is_url(scene.source.location)]
    if hosts := sorted({plain_path(url).parts[0] for url in urls}):
        note(f"{project.folder.name} reads {counted(len(urls), 'image')} from {first_few(hosts)}.")


def _remove_new_files(folder: Path, earlier: set[Path] | None) -> None:
    """Put a folder back to holding these files, or to not being there."""
    for path in [folder] if earlier is None else set(folder.iterdir()) - earlier:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
