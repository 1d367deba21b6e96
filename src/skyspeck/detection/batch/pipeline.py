"""Searching many scenes, or one huge one, so that neither a bad scene nor an interruption loses the rest."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from skyspeck.core.errors import ImageError, SkyspeckError
from skyspeck.core.events import note, progress_bar
from skyspeck.detection.batch.fingerprints import image_fingerprint
from skyspeck.detection.batch.journal import Journal, SceneProgress
from skyspeck.detection.jobs import SCENE_ERRORS, Outcomes, SceneFailure, SceneJob, Searcher
from skyspeck.detection.merging import merge_scenes, score_thresholds
from skyspeck.detection.planning import plan_scene
from skyspeck.detection.resolution import check_gsd
from skyspeck.detection.scale_search import note_found_gsds
from skyspeck.detection.shared_scale import camera_groups, search_group
from skyspeck.geo.scene_info import SceneInfo, SceneObjects
from skyspeck.imagery.bare_jpegs import ImageOpener
from skyspeck.imagery.scene import Scene
from skyspeck.imagery.source import ImageSource
from skyspeck.models.card import ModelCard

if TYPE_CHECKING:
    from skyspeck.geo.areas import Areas

_MAX_CACHED_SCENES = 20_000
"""A closed scene takes a few kilobytes, and reopening it saves a fifth of the time of a small image."""


class SceneBatch:
    """The scenes of one run, numbered in the order given. Making one reads every header.

    Attributes:
        sources: Every image, with the model's bands where the user chose none.
        infos: The headers of the scenes that are good so far, by number.
        failures: The errors of the others, by number.
        fingerprints: Each image's fingerprint by name, if asked for. That of a bad image is None.
    """

    def __init__(
        self,
        sources: Sequence[ImageSource],
        card: ModelCard,
        min_score: float | None,
        areas: "Areas | None",
        fingerprint: bool,
    ) -> None:
        self.sources = [replace(source, bands=source.bands or card.band_numbers) for source in sources]
        self.card, self.min_score, self.areas = card, min_score, areas
        self.infos: dict[int, SceneInfo] = {}
        self.failures: dict[int, SkyspeckError] = {}
        self.fingerprints: dict[str, str | None] = dict.fromkeys(source.name for source in sources)
        self._thresholds = score_thresholds(card, min_score)
        self._cached_scenes: dict[int, Scene] = {}
        self._read_headers(fingerprint)

    @property
    def settings(self) -> dict[str, Any]:
        """The options that the tiles depend on, by the flags under which a journal stores them."""
        bands, gsd = self.sources[0].bands, self.sources[0].gsd
        return {"--min-score": self.min_score, "--bands": bands and [*bands], "--gsd": gsd}

    @property
    def skipped(self) -> dict[str, str]:
        """The name of each bad image, with what is wrong with it."""
        return {self.sources[number].name: str(self.failures[number]) for number in sorted(self.failures)}

    def search(self, searcher: Searcher, journal: Journal) -> None:
        """Run the tiles that the journal lacks, and record each as it ends."""
        begun = journal.progress()
        done, count = sum(scene.done / scene.total for scene in begun.values()), len(self.infos)
        if begun:
            note(f"Resuming, with {done / count:.0%} done.")
        outcomes = self._search_unfinished(searcher, journal, begun)
        with progress_bar("Detecting", done / count) as show, closing(outcomes):
            for outcome in outcomes:
                if (number := outcome.job.number) in self.failures:
                    continue
                if isinstance(outcome, SceneFailure):
                    self._fail(number, outcome.error)
                    if len(self.sources) > 1:  # A URL on its own keeps its tiles, in case it comes back.
                        self._note_skipped(number)
                        journal.skip(number)
                    self._require_good_scene()
                    continue
                journal.add(outcome)
                done += 1 / outcome.total
                show(done / count, "")
        journal.commit()
        for number, gsd in journal.found_gsds().items():
            if number in self.infos:
                self.infos[number] = replace(self.infos[number], found_gsd=gsd)
        note_found_gsds(self.card, self.infos.values())

    def merge(self, journal: Journal) -> Iterator[SceneObjects]:
        """Yield each good scene's objects, in order, from the tiles that `search` recorded."""
        tiles = (tile for number in self.infos for tile in journal.read(self._job(number), self.card))
        with progress_bar("Merging") as show:
            yield from merge_scenes(tiles, self._thresholds, lambda done: show(done / len(self.infos), ""))

    def area_on(self, info: SceneInfo) -> Any:
        """Return the area of interest as a shapely geometry in a scene's pixels, or None if there is none."""
        return self.areas.on(info) if self.areas else None

    def _read_headers(self, fingerprint: bool) -> None:
        """Read every header, so that what is wrong with the whole run shows before any work."""
        opener = ImageOpener()
        with progress_bar("Opening") as show:
            for number, source in enumerate(self.sources):
                try:
                    with opener.open(source) as scene:
                        check_gsd(self.card, scene.info)
                        self.area_on(scene.info)  # This refuses a scene on which the area can't be placed.
                        if fingerprint:
                            self.fingerprints[source.name] = image_fingerprint(source, scene.info)
                        self.infos[number] = scene.info
                    if number < _MAX_CACHED_SCENES:
                        self._cached_scenes[number] = scene
                except SCENE_ERRORS as error:
                    self._fail(number, error)
                show((number + 1) / len(self.sources), "")
        self._require_good_scene()
        if self.areas:
            self.areas.require_overlap(list(self.infos.values()))
        for number in self.failures:
            self._note_skipped(number)

    def _job(self, number: int) -> SceneJob:
        """Return the job for a whole scene. A cached scene reopens itself when it is read."""
        info, cached = self.infos[number], self._cached_scenes.pop(number, None)
        opener = (lambda: cached) if cached else self.sources[number].open
        return SceneJob(opener, self.area_on(info), number=number, info=info)

    def _search_unfinished(
        self, searcher: Searcher, journal: Journal, begun: dict[int, SceneProgress]
    ) -> Outcomes:
        """Search first the scenes that need no others, and then each group that shares a scale search."""
        groups = [[*map(self._job, group)] for group in camera_groups(self.card, self.infos)]
        grouped = {job.number for group in groups for job in group}
        yield from searcher(self._unfinished_jobs(journal, begun, grouped), self.min_score)
        for group in groups:
            yield from search_group(searcher, self.card, group, self.min_score, skip=begun)

    def _unfinished_jobs(
        self, journal: Journal, begun: dict[int, SceneProgress], grouped: set[int]
    ) -> Iterator[SceneJob]:
        for number, info in list(self.infos.items()):
            if (progress := begun.get(number)) is None:
                if number not in grouped:
                    yield self._job(number)
            elif progress.done < progress.total:
                job = self._job(number)
                plan = plan_scene(self.card, info, progress.scale, job.area)
                for tile in journal.tiles_done(number):
                    del plan.tiles[tile]
                yield job._replace(plan=plan)

    def _fail(self, number: int, error: SkyspeckError) -> None:
        """Mark a scene as bad. The error loses its traceback, which would keep the scene's buffers alive."""
        self.failures[number] = type(error)(*error.args)
        self.infos.pop(number, None)

    def _require_good_scene(self) -> None:
        if self.infos:
            return
        first = self.failures[min(self.failures)]
        if all(error.args == first.args for error in self.failures.values()):
            raise first
        raise ImageError(f"None of the {len(self.sources):,} images can be searched. The first: {first}")

    def _note_skipped(self, number: int) -> None:
        name, error = self.sources[number].name, str(self.failures[number])
        note(f"Skipped: {error}" if name in error else f"Skipped {name}: {error}")
