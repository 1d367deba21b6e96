"""Studios on small synthetic scenes, in this process or in their own, and a client that talks to them."""

import http.client
import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import parse_qs, quote, urlsplit

import cv2
import numpy as np
from rasterio import Affine
from synthetic import NAMES, draw_scene, write_geotiff

import skyspeck


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    """Sends each request on a connection of its own, so threads may share it."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.url, self.port, self.token = url, parts.port, parse_qs(parts.query)["token"][0]

    def request(self, method, path, body=None, headers=None):
        """Send bytes or JSON, with the token unless `headers` are given."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def ok(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status < 300, (reply.status, reply.body)
        return reply

    def get(self, path):
        return self.ok("GET", path).json()

    def post(self, path, **body):
        return self.ok("POST", path, body).json()

    def try_edits(self, *edits, batch=None):
        return self.request("POST", "/api/edits", {"batch": batch or uuid.uuid4().hex, "edits": edits})

    def edit(self, *edits):
        """Save a batch, and return its ids."""
        return self.post("/api/edits", batch=uuid.uuid4().hex, edits=edits)["ids"]

    def add_classes(self, *names):
        self.edit(*({"op": "class", "after": name} for name in names))

    def objects(self, path):
        return decode_objects(self.ok("GET", path).body)

    def labels(self, scene=1):
        """A scene's labels by id, in the form that edits take."""
        found = self.objects(f"/api/scenes/{scene}/labels")
        rows = zip(
            found["ids"].tolist(), found["boxes"].tolist(), found["class"], found["status"], strict=True
        )
        return {number: {"box": box, "class": name, "status": status} for number, box, name, status in rows}

    def picture(self, path):
        """A tile or a crop as (height, width, 3 or 4) RGB or RGBA."""
        while (reply := self.request("GET", path)).status == 503:
            pass
        assert reply.status == 200, reply.body
        pixels = cv2.imdecode(np.frombuffer(reply.body, np.uint8), cv2.IMREAD_UNCHANGED)
        return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]

    def import_files(self, files, **options):
        """Upload text or bytes by name, and return the reply to importing them."""
        upload = uuid.uuid4().hex
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            self.ok("PUT", f"/api/uploads/{upload}/{quote(name)}", content)
        return self.request("POST", "/api/import", {"upload": upload, **options})


def decode_objects(data):
    """The header, with the columns `boxes`, `ids`, `scores`, `class` and `status`. The last two are names."""
    offset = 4 + int.from_bytes(data[:4], "little")
    found = json.loads(data[4:offset])
    assert offset % 8 == 0
    for name, dtype in {
        "boxes": "(5,)<f8",
        "ids": "<u4",
        "scores": "<f4",
        "class": "<u2",
        "status": "u1",
    }.items():
        found[name] = np.frombuffer(data, dtype, found["count"], offset)
        offset += found[name].nbytes
    assert offset == len(data)
    found["class"] = [found["classes"][number] for number in found["class"]]
    found["status"] = [found["statuses"][number] for number in found["status"]]
    return found


def label(cx, cy, w=10, h=10, angle=0, name=NAMES[0], status="drawn"):
    return {"box": [cx, cy, w, h, angle], "class": name, "status": status}


def adding(*box, scene=1, **more):
    """The edit that adds `label(*box, **more)`."""
    return {"op": "label", "scene": scene, "after": label(*box, **more)}


def write_scenes(folder, count=2, side=240, georeferenced=True):
    """Write scene-1, scene-2 and so on. Return each one's true rows of `class, xmin, ymin, xmax, ymax`."""
    folder.mkdir(parents=True, exist_ok=True)
    truth = []
    for number in range(1, count + 1):
        pixels, rows = draw_scene(side, side, number)
        if georeferenced:
            place = Affine(0.5, 0, 500_000 + number * side, 0, -0.5, 5_000_000)
            write_geotiff(folder / f"scene-{number}.tif", pixels, place)
        else:
            cv2.imwrite(str(folder / f"scene-{number}.png"), pixels[..., ::-1])
        truth.append(rows)
    return truth


@contextmanager
def running(images, project, **options):
    """A studio in this process, as a `Client`."""
    with skyspeck.studio(images, project, no_browser=True, **options) as studio:
        yield Client(studio.url)


@contextmanager
def running_command(*arguments, **options):
    """`skyspeck studio` in a process of its own, as a `Client` and the process. It is killed afterwards."""
    command = [sys.executable, "-m", "skyspeck", "studio", *map(str, arguments), "--no-browser", "--json"]
    if os.name == "posix":  # A test runner in the background ignores SIGINT.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield Client(json.loads(process.stdout.readline())["url"]), process
        finally:
            process.kill()
