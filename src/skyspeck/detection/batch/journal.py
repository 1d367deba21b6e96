"""The journal: a run's finished tiles, kept beside its output until that is written."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import OutputError
from skyspeck.core.objects import Objects
from skyspeck.detection.jobs import SceneJob, TileResult
from skyspeck.models.card import ModelCard

_COLUMNS = 8
"""An object is stored as little-endian float64: `cx, cy, w, h, angle, class, score, truncated`."""
_GROUP_TILES, _GROUP_SECONDS = 8, 0.25
"""Quick tiles are committed together, since a commit for each would cost a hundredth of their time."""
_UNSYNCED_SECONDS = 5
"""A run this young has little to lose to a power cut, so it does not wait for the disk."""
_SCENE_TABLES = ("plans", "tiles", "found_gsds")
# With the lock set first, the log needs no shared memory, which network disks lack.
_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS plans (scene INTEGER PRIMARY KEY, scale_x REAL, scale_y REAL, total INTEGER);
    CREATE TABLE IF NOT EXISTS tiles (scene INTEGER, tile INTEGER, objects BLOB, PRIMARY KEY (scene, tile));
    CREATE TABLE IF NOT EXISTS skipped (scene INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS found_gsds (scene INTEGER PRIMARY KEY, gsd REAL);
    COMMIT;
"""


class SceneProgress(NamedTuple):
    """How many of a scene's tiles are `done`. `scale` and `total` are those of its `TilePlan`."""

    scale: Array
    total: int
    done: int


class Journal:
    """The SQLite file `OUTPUT.unfinished`, in which a tile is whole or absent however the process ends.

    One run at a time has it locked. A run with no output keeps its journal in memory, and `path` is None.
    """

    def __init__(self, output: Path | None) -> None:
        self._output = output
        self.path = output and Path(f"{os.path.normpath(output.absolute())}.unfinished")
        self._unsaved, self._saved_at = 0, time.monotonic()
        self._sync_from: float | None = self._saved_at + _UNSYNCED_SECONDS
        with self._output_errors():
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                fresh = not self.path.exists()
                self.path.touch()  # SQLite would not say why it can't.
            self._database = sqlite3.connect(self.path or ":memory:", timeout=0)
            try:
                self._database.executescript(_SCHEMA)
            except BaseException as error:
                self._database.close()
                if self.path and fresh and not _is_lock(error):
                    self._remove()
                raise

    def fact(self, name: str) -> Any:
        """Return the JSON value stored under a name, or None."""
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: Any) -> None:
        """Store a JSON value under a name."""
        self._transaction([("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))])

    def add(self, result: TileResult) -> None:
        """Record a finished tile. It is committed with the next few."""
        scene, objects = result.job.number, result.objects
        plan = scene, *result.scale.tolist(), result.total
        rows = np.column_stack([objects.boxes, np.asarray(objects.classes), objects.scores, result.truncated])
        self._query("INSERT OR IGNORE INTO plans VALUES (?, ?, ?, ?)", *plan)
        if result.job.info and result.job.info.found_gsd:
            self._query("REPLACE INTO found_gsds VALUES (?, ?)", scene, result.job.info.found_gsd)
        self._query("REPLACE INTO tiles VALUES (?, ?, ?)", scene, result.tile, rows.astype("<f8").tobytes())
        self._unsaved += 1
        if self._unsaved >= _GROUP_TILES or time.monotonic() > self._saved_at + _GROUP_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Commit the latest tiles."""
        with self._output_errors():
            self._database.commit()
        self._unsaved, self._saved_at = 0, time.monotonic()
        if self._sync_from is not None and self._saved_at > self._sync_from:
            self._query("PRAGMA synchronous = NORMAL")
            self._sync_from = None

    def skip(self, scene: int) -> None:
        """Mark a scene as bad, and forget its tiles."""
        forget = [(f"DELETE FROM {table} WHERE scene = ?", scene) for table in _SCENE_TABLES]
        self._transaction([*forget, ("REPLACE INTO skipped VALUES (?)", scene)])

    def skipped(self) -> set[int]:
        """Return the numbers of the scenes marked as bad."""
        return {scene for (scene,) in self._query("SELECT scene FROM skipped")}

    def forget_skipped(self) -> None:
        """Unmark the bad scenes, so that they are tried again."""
        self._transaction([("DELETE FROM skipped",)])

    def clear(self) -> None:
        """Delete every record."""
        self._transaction((f"DELETE FROM {table}",) for table in ("facts", "skipped", *_SCENE_TABLES))

    def has_work(self) -> bool:
        """Return whether any tile is recorded."""
        return bool(self._query("SELECT 1 FROM plans LIMIT 1"))

    def progress(self) -> dict[int, SceneProgress]:
        """Return the progress of each scene that has been begun, by its number."""
        rows = self._query("SELECT *, (SELECT count(*) FROM tiles WHERE scene = plans.scene) FROM plans")
        return {scene: SceneProgress(np.array([x, y]), total, done) for scene, x, y, total, done in rows}

    def found_gsds(self) -> dict[int, float]:
        """Return the GSD that a scale search gave each begun scene that has one, by its number."""
        return dict(self._query("SELECT scene, gsd FROM found_gsds"))

    def tiles_done(self, scene: int) -> set[int]:
        """Return the numbers of a scene's finished tiles."""
        return {tile for (tile,) in self._query("SELECT tile FROM tiles WHERE scene = ?", scene)}

    def read(self, job: SceneJob, card: ModelCard) -> Iterator[TileResult]:
        """Yield the finished tiles of a job's scene, in order."""
        query = "SELECT scale_x, scale_y, total, tile, objects FROM plans JOIN tiles USING (scene)"
        for *scale, total, tile, data in self._query(f"{query} WHERE scene = ? ORDER BY tile", job.number):
            rows = np.frombuffer(data, "<f8").reshape(-1, _COLUMNS)
            objects = Objects(rows[:, :5], rows[:, 5], card.classes, card.kind, scores=rows[:, 6])
            yield TileResult(job, np.array(scale), total, tile, objects, rows[:, 7] > 0)

    def close(self, keep: bool) -> None:
        """Release the journal, and remove its file unless `keep` is true."""
        with suppress(OSError, OutputError):
            if keep:
                self.commit()
            else:  # Where an open file can be removed, it goes under the lock, before another run takes it.
                self._remove()
        self._database.close()
        if not keep and os.name == "nt":
            self._remove()

    def _remove(self) -> None:
        for suffix in ("", "-wal") if self.path else ():
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _query(self, query: str, *values: Any) -> list[Any]:
        with self._output_errors():
            return self._database.execute(query, values).fetchall()

    def _transaction(self, statements: Iterable[tuple[Any, ...]]) -> None:
        with self._output_errors(), self._database:
            for statement, *values in statements:
                self._database.execute(statement, values)

    @contextmanager
    def _output_errors(self) -> Iterator[None]:
        """Turn an error of SQLite's or of the file system into an `OutputError` with a remedy."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            if _is_lock(error):
                raise OutputError(
                    f"{self._output} is being written by another run. Wait for it, or choose another output."
                ) from error
            cause = error.strerror if isinstance(error, OSError) else error
            raise OutputError(
                f"{self._output} can't be written: {cause}. Check its folder and the room on its disk."
            ) from error
        except sqlite3.DatabaseError as error:
            raise OutputError(
                f"{self.path} is damaged, or is not the record of a run. Remove it to start again."
            ) from error


def _is_lock(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
