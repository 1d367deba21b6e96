"""Drone frames, against OpenCV's pinhole camera, scipy's rotations and pyproj's geodesics."""

import csv
import json

import cv2
import numpy as np
import pyogrio
import pytest
from PIL import Image
from pyproj import Geod
from raster_files import noise
from scipy.spatial.transform import Rotation
from towns import town

import skyspeck
from skyspeck.core.errors import LabelError
from skyspeck.datasets.load.loader import load_dataset
from skyspeck.detection.batch.journal import Journal
from skyspeck.imagery.open import open_scene

GEOD, CAMERA = Geod(ellps="WGS84"), (-70.5, -45.25)
FOCAL, EQUIVALENT, ZOOM, WIDTH, HEIGHT, DENSITY, UNIT = 37386, 41989, 41988, 40962, 40963, 41486, 41488
# 24 mm on a 36 mm frame, from 60 m, is 90 m across 300 pixels.
GSD = 0.3


def dji(height=60, yaw=0, pitch=-90, roll=0, heading=0):
    angles = {"GimbalYaw": yaw, "GimbalPitch": pitch, "GimbalRoll": roll, "FlightYaw": heading}
    return f'drone-dji:RelativeAltitude="{height:+.2f}" drone-dji:AbsoluteAltitude="+900" ' + " ".join(
        f'drone-dji:{name}Degree="{value:+.2f}"' for name, value in angles.items()
    )


def write_frame(path, xmp, size=(300, 200), lens=None, orientation=1, pixels=None):
    exif = Image.Exif()
    exif[274] = orientation
    exif[34665] = lens or {FOCAL: 8.8, EQUIVALENT: 24}
    exif[34853] = {1: "S", 2: (45.0, 15.0, 0.0), 3: "W", 4: (70.0, 30.0, 0.0)}
    Image.fromarray(noise(*size[::-1]) if pixels is None else pixels).save(path, exif=exif)
    packet = b"http://ns.adobe.com/xap/1.0/\0" + f"<x:xmpmeta><rdf:Description {xmp}/></x:xmpmeta>".encode()
    data = path.read_bytes()
    path.write_bytes(data[:2] + b"\xff\xe1" + (len(packet) + 2).to_bytes(2) + packet + data[2:])
    return path


def info_of(path, **options):
    with open_scene(path, **options) as scene:
        return scene.info


def north_east(lonlat):
    """Return (N, 2) metres north and east of the camera."""
    lon, lat = np.reshape(lonlat, (-1, 2)).T
    azimuth, _, distance = GEOD.inv(*(np.full(len(lon), axis) for axis in CAMERA), lon, lat)
    return np.column_stack([np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))]) * distance[:, None]


def ground(info, *pixels):
    return north_east(info.placement.to_map(np.array(pixels, float)))


def test_placed_pixels_project_back_through_the_camera(tmp_path):
    rng = np.random.default_rng(0)
    for tilt in [0] * 6 + [7] * 6:
        yaw, pitch, roll = rng.uniform(-180, 180), rng.uniform(-tilt, tilt) - 90, rng.choice([0, 180, 20])
        info = info_of(write_frame(tmp_path / "a.jpg", dji(60, yaw, pitch, roll)))
        pixels = np.array([150, 100]) + rng.uniform(-1, 1, (9, 2)) * (5 if tilt else 100)
        forward, right, down = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix().T
        points = np.column_stack([ground(info, *pixels), np.full(9, 60)]) @ np.array([right, down, forward]).T
        matrix = np.array([[200.0, 0, 150], [0, 200, 100], [0, 0, 1]])
        assert cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, None)[0][:, 0] == pytest.approx(
            pixels, abs=0.05
        )
        assert info.georeference is None


def elements(prefix, **values):
    return ">" + "".join(f"<{prefix}:{name}>{value}</{prefix}:{name}>" for name, value in values.items())


@pytest.mark.parametrize(
    "xmp",
    [
        dji(yaw=90, heading=80),
        dji(yaw=-90, roll=180),
        dji(heading=90),
        dji(yaw=90).replace("drone-dji", "drone"),
        'Camera:AboveGroundAltitude="60000/1000" Camera:Yaw="90" Camera:Pitch="0" Camera:Roll="0"',
        elements("Camera", AboveGroundAltitude="120/2")
        + elements("drone-parrot", CameraYawDegree=90, CameraPitchDegree=-90),
        'drone-skydio:RelativeAltitude="60"><drone-skydio:VehicleOrientationNED drone-skydio:Yaw="5"/>'
        '<drone-skydio:CameraOrientationNED drone-skydio:Roll="0" '
        'drone-skydio:Pitch="-90" drone-skydio:Yaw="90"',
    ],
)
def test_each_maker_says_that_the_top_of_the_frame_is_east(tmp_path, xmp):
    info = info_of(write_frame(tmp_path / "a.jpg", xmp))
    assert ground(info, (150, 0), (300, 100)) == pytest.approx(np.array([[0, 30], [-45, 0]]), abs=0.01)


@pytest.mark.parametrize(
    ("size", "lens", "metres_across"),
    [
        # A Phantom 4 Pro has 2.41 µm pixels behind 8.8 mm, in each of its three shapes. These are resized.
        ((300, 200), {WIDTH: 5472, HEIGHT: 3648}, 60 * 5472 * 0.00241 / 8.8),
        ((320, 180), {WIDTH: 5472, HEIGHT: 3078}, 60 * 5472 * 0.00241 / 8.8),
        ((320, 240), {WIDTH: 4864, HEIGHT: 3648}, 60 * 4864 * 0.00241 / 8.8),
        # A Mavic 3's sensor is 17.4 mm wide, behind 12.29 mm.
        ((320, 240), {FOCAL: 12.29}, 60 * 17.4 / 12.29),
        ((320, 180), {FOCAL: 12.29}, 60 * 17.4 / 12.29),
        ((300, 200), {EQUIVALENT: 0, FOCAL: 10.0, DENSITY: 4000.0, UNIT: 3, WIDTH: 6000, HEIGHT: 4000}, 90),
        ((300, 200), {DENSITY: 4000.0, UNIT: 3}, 90),
        ((300, 200), {ZOOM: 2.0}, 45),
        ((300, 200), {ZOOM: 4.0, EQUIVALENT: 96}, 22.5),
    ],
)
def test_the_resolution_follows_the_lens(tmp_path, size, lens, metres_across):
    info = info_of(write_frame(tmp_path / "a.jpg", dji(), size, {FOCAL: 8.8, EQUIVALENT: 24} | lens))
    assert info.gsd * size[0] == pytest.approx(metres_across, rel=0.025)


@pytest.mark.parametrize(
    "frame",
    [
        {"xmp": dji().replace("RelativeAltitude", "Other")},
        {"xmp": dji(height=-20)},
        {"xmp": dji(pitch=-45)},
        {"xmp": dji(pitch=0, heading=50)},
        {"xmp": dji(), "size": (400, 200)},
        {"xmp": dji(), "lens": {FOCAL: 8.8}},
        {"xmp": dji(), "lens": {FOCAL: 8.8, EQUIVALENT: 48, ZOOM: 2.0}},
        {"xmp": dji(), "lens": {EQUIVALENT: 24, WIDTH: 4000, HEIGHT: 3000}},
    ],
)
def test_tags_that_leave_the_scale_open_give_none(tmp_path, frame):
    info = info_of(write_frame(tmp_path / "a.jpg", **frame))
    assert (info.gsd, info.placement) == (None, None)


def test_a_tilted_frame_has_the_resolution_of_its_centre_and_no_place(tmp_path):
    info = info_of(write_frame(tmp_path / "a.jpg", dji(pitch=-65)))
    assert info.gsd == pytest.approx(GSD / np.cos(np.radians(25)) ** 1.5) and info.placement is None


def test_turned_and_degraded_frames_stay_in_place(tmp_path):
    turned = write_frame(tmp_path / "a.jpg", dji(), orientation=6)
    south_west = pytest.approx(np.array([[-30, -45]]), abs=0.01)
    assert ground(info_of(turned), (0, 0)) == south_west
    for name in ("b.tif", "c.png"):
        skyspeck.degrade(turned, tmp_path / name, scale=2)
        info = info_of(tmp_path / name)
        assert ground(info, (0, 0)) == south_west and info.georeference is None
        assert info.gsd == pytest.approx(2 * GSD) and ground(info, (50, 75)) == pytest.approx(0, abs=0.01)


@pytest.fixture
def flight(tmp_path):
    (tmp_path / "flight").mkdir()
    for number in (1, 2):
        write_frame(tmp_path / "flight" / f"DJI_000{number}.JPG", dji(yaw=30 * number))
    rows = "".join(f"flight/DJI_000{number}.JPG,car,140,20,160,40\n" for number in (1, 2))
    (tmp_path / "l.csv").write_text("image,class,xmin,ymin,xmax,ymax\n" + rows)
    return tmp_path / "l.csv"


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp", ".csv"])
@pytest.mark.parametrize("gsd", [None, 0.1])
def test_objects_go_onto_the_map_and_come_back_to_their_pixels(flight, suffix, gsd):
    output = flight.with_name(f"out{suffix}")
    skyspeck.convert(flight, output, gsd=gsd)
    if suffix == ".csv":
        first = next(csv.DictReader(output.read_text().splitlines()))
        expected = 70 * (gsd or GSD) * np.array([[np.sqrt(3) / 2, 0.5]])
        assert north_east([float(first["lon"]), float(first["lat"])]) == pytest.approx(expected, abs=0.01)
        assert first["placement"] == "approximate"
    else:
        layer = pyogrio.read_info(output)
        assert layer["crs"] == "EPSG:4326" and "placement" in layer["fields"]
    objects = load_dataset(output).objects
    assert objects.bounds == pytest.approx(np.array([[140, 20, 160, 40]] * 2), abs=0.05)
    assert objects.kind == "upright" and not objects.attributes


def test_a_flight_with_an_oblique_frame_loses_no_object(flight):
    write_frame(flight.parent / "flight" / "DJI_0002.JPG", dji(pitch=-20), pixels=town(300)[:200])
    for name in ("out.gpkg", "out.shp"):
        skyspeck.convert(flight, flight.with_name(name))
        bounds = load_dataset(flight.with_name(name)).objects.bounds
        assert bounds == pytest.approx(np.array([[140, 20, 160, 40]] * 2), abs=0.05)
    found = skyspeck.detect(flight.parent / "flight", min_score=0.01)
    assert all(map(len, found)) and len(found.to_geopandas()) == found.objects


def test_overlapping_frames_are_never_merged(flight):
    folder = flight.parent / "flight"
    write_frame(folder / "DJI_0002.JPG", dji(yaw=30))
    one, both = (skyspeck.detect(images, min_score=0.01) for images in (folder / "DJI_0001.JPG", folder))
    assert both.sightings and both.objects == 2 * one.objects > 0


def test_a_survey_on_the_map_is_not_laid_on_frames(flight):
    point = {
        "type": "Feature",
        "properties": {},
        "geometry": {"type": "Point", "coordinates": [-70.50001, -45.25001]},
    }
    survey = flight.with_name("survey.geojson")
    survey.write_text(json.dumps({"type": "FeatureCollection", "features": [point]}))
    with pytest.raises(LabelError, match="no georeference"):
        skyspeck.inspect(survey, images=flight.parent / "flight")


def test_a_run_that_began_without_the_frames_resolution_resumes(flight, monkeypatch):
    folder, output, add = flight.parent / "flight", flight.with_name("found.csv"), Journal.add

    def add_then_stop(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("skyspeck.imagery.open.read_xmp", lambda *_: "")
        first = skyspeck.detect(folder / "DJI_0001.JPG", min_score=0.01).objects
        patch.setattr(Journal, "add", add_then_stop)
        with pytest.raises(KeyboardInterrupt):
            skyspeck.detect(folder, output, min_score=0.01)
    second = skyspeck.detect(folder / "DJI_0002.JPG", min_score=0.01).objects
    assert skyspeck.detect(folder, output, min_score=0.01, resume=True).objects == first + second > 0


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_rejected_objects_on_frames_go_onto_the_map_and_come_back(flight, suffix):
    flight.write_text(flight.read_text() + "flight/DJI_0002.JPG,rejected,40,50,60,70\n")
    skyspeck.convert(flight, output := flight.with_name(f"out{suffix}"))
    first, second = load_dataset(output).scenes
    assert (len(first.objects), first.rejected, len(second.objects)) == (1, None, 1)
    assert second.rejected.bounds == pytest.approx(np.array([[40, 50, 60, 70]]), abs=0.05)
