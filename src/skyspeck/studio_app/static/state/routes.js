// The routes whose requests or replies need encoding. docs/reference/studio-http.md describes them all.
import { makeShape } from "./edits.js";
import { getJson, parseJson, postJson, request, urlOf } from "./http.js";

/** @typedef {import("../../../reports/static/viewer/shapes.js").Shape} Shape */
/** @typedef {import("./project.js").Scene} Scene */
/** @typedef {import("./edits.js").Ring} Ring */
/**
 * @typedef {object} Display How pixel values become colours.
 * @property {number[] | null} bands One or three, counted from 1.
 * @property {boolean} auto Whether each band is stretched over its own range.
 * @property {number} low
 * @property {number} high
 * @property {number} gamma
 */

/** @type {Display} */
export const PLAIN_DISPLAY = { bands: null, auto: false, low: 0, high: 1, gamma: 1 };

/**
 * Read a route's objects.
 * @param {string} path
 * @param {() => string[]} classes Returns the names that `classIndex` is to index. Other classes are left out.
 */
export async function readObjects(path, classes) {
  const bytes = await request(path);
  const start = 4 + new DataView(bytes).getUint32(0, true);
  /** @type {{count: number, classes: string[], statuses: string[], areas?: {id: number, ring: Ring}[]}} */
  const header = parseJson(bytes.slice(4, start));
  const { count, statuses } = header;
  const boxes = new Float64Array(bytes, start, 5 * count);
  const ids = new Uint32Array(bytes, start + 40 * count, count);
  const scores = new Float32Array(bytes, start + 44 * count, count);
  const classNumbers = new Uint16Array(bytes, start + 48 * count, count);
  const statusNumbers = new Uint8Array(bytes, start + 50 * count, count);
  const indices = header.classes.map((name) => classes().indexOf(name));
  const shapes = Array.from({ length: count }, (_, row) =>
    makeShape(
      boxes.subarray(5 * row, 5 * row + 5),
      ids[row],
      indices[classNumbers[row]],
      statuses[statusNumbers[row]],
      scores[row],
    ),
  );
  return { shapes: shapes.filter((shape) => shape.classIndex >= 0), areas: header.areas ?? [] };
}

/**
 * Save a batch of edits, and return the id of each one's label or area.
 * @param {string} batch
 * @param {import("./edits.js").Edit[]} edits
 * @returns {Promise<number[]>}
 */
export async function saveEdits(batch, edits) {
  const sent = edits.map((edit) => ("id" in edit && edit.id < 0 ? { ...edit, id: null } : edit));
  return (await postJson("/api/edits", { batch, edits: sent })).ids;
}

/**
 * Return the longitude and latitude of a box's centre.
 * @param {number} scene
 * @param {import("../../../reports/static/viewer/shapes.js").Box} box
 * @returns {Promise<{lonlat: number[] | null, approximate: boolean}>}
 */
export async function readPosition(scene, { cx, cy }) {
  const query = new URLSearchParams({ x: String(cx), y: String(cy) });
  const { lon, lat, approximate } = await getJson(`/api/scenes/${scene}/position?${query}`);
  return { lonlat: lon === null ? null : [lon, lat], approximate };
}

/**
 * Return the query that shows a scene's pictures in a display. Bands that the scene lacks are not asked for.
 * @param {Scene} scene
 * @param {Display} display
 */
export function pictureQuery(scene, { bands, auto, low, high, gamma }) {
  const query = new URLSearchParams({ v: scene.version, low: String(low), high: String(high), gamma: String(gamma) });
  if (bands?.every((band) => band <= scene.bands)) query.set("bands", bands.join(","));
  if (auto) query.set("auto", "1");
  return String(query);
}

/**
 * Return the address of a square picture around a box's centre.
 * @param {Scene} scene
 * @param {import("../../../reports/static/viewer/shapes.js").Box} box
 * @param {number} side In scene pixels.
 * @param {number} pixels The picture's own width.
 * @param {Display} display
 */
export function cropUrl(scene, { cx, cy }, side, pixels, display) {
  const [xmin, ymin, xmax, ymax] = [cx - side / 2, cy - side / 2, cx + side / 2, cy + side / 2].map((at) =>
    at.toFixed(3),
  );
  const query = new URLSearchParams({ xmin, ymin, xmax, ymax, width: String(pixels), height: String(pixels) });
  return urlOf(`/api/scenes/${scene.id}/crop.jpg?${query}&${pictureQuery(scene, display)}`);
}
