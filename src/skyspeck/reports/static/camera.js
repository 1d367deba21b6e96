// Turns drags, pinches, the wheel and keys on an element into a view of the scene.
class Camera {
  static MOST_ZOOM = 24;

  constructor(element, onMove) {
    this.element = element;
    this.onMove = onMove;
    this.view = { x: 0, y: 0, zoom: 1, width: element.clientWidth, height: element.clientHeight };
    this.pointers = new Map();
    element.addEventListener("pointerdown", (event) => this.press(event));
    element.addEventListener("pointermove", (event) => this.drag(event));
    element.addEventListener("lostpointercapture", (event) => this.pointers.delete(event.pointerId));
    element.addEventListener("wheel", (event) => this.scroll(event), { passive: false });
    element.addEventListener("keydown", (event) => this.type(event));
    element.addEventListener("dblclick", (event) => {
      if (!event.target.closest("button")) this.zoomBy(2, ...this.locate(event));
    });
    new ResizeObserver(() => this.resize()).observe(element);
  }

  locate(event) {
    const box = this.element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  get wholeZoom() {
    const { view, scene } = this;
    return Math.min(Camera.MOST_ZOOM, Math.max(1e-6, Math.min(view.width / scene.width, view.height / scene.height)));
  }

  fit(scene = this.scene) {
    const { view } = this;
    this.scene = scene;
    view.zoom = this.wholeZoom;
    view.x = (scene.width - view.width / view.zoom) / 2;
    view.y = (scene.height - view.height / view.zoom) / 2;
    this.fitted = true;
    this.onMove();
  }

  resize() {
    Object.assign(this.view, { width: this.element.clientWidth, height: this.element.clientHeight });
    if (this.fitted) this.fit();
    else this.panBy(0, 0);
  }

  // The middle of the screen stays on the scene, so that it can't be lost.
  panBy(dx, dy) {
    const { view, scene } = this;
    const [halfWide, halfHigh] = [view.width / view.zoom / 2, view.height / view.zoom / 2];
    view.x = Math.min(Math.max(view.x - dx / view.zoom, -halfWide), scene.width - halfWide);
    view.y = Math.min(Math.max(view.y - dy / view.zoom, -halfHigh), scene.height - halfHigh);
    this.fitted = false;
    this.onMove();
  }

  zoomBy(factor, x = this.view.width / 2, y = this.view.height / 2) {
    const before = this.view.zoom;
    this.view.zoom = Math.min(Math.max(before * factor, this.wholeZoom / 2), Camera.MOST_ZOOM);
    const growth = this.view.zoom / before;
    this.panBy(x * (1 - growth), y * (1 - growth));
  }

  press(event) {
    if (event.button || event.target.closest("button")) return;
    this.element.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, this.locate(event));
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    const now = this.locate(event);
    const other = [...this.pointers.values()].find((point) => point !== before);
    this.pointers.set(event.pointerId, now);
    this.panBy((now[0] - before[0]) / this.pointers.size, (now[1] - before[1]) / this.pointers.size);
    if (!other) return;
    const gap = (point) => Math.max(1, Math.hypot(point[0] - other[0], point[1] - other[1]));
    this.zoomBy(gap(now) / gap(before), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
  }

  scroll(event) {
    event.preventDefault();
    // A pinch on a touchpad arrives as small steps with the control key.
    const step = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 0.01 : 0.0025);
    this.zoomBy(Math.exp(-step), ...this.locate(event));
  }

  type(event) {
    const action = {
      ArrowLeft: () => this.panBy(80, 0),
      ArrowRight: () => this.panBy(-80, 0),
      ArrowUp: () => this.panBy(0, 80),
      ArrowDown: () => this.panBy(0, -80),
      "+": () => this.zoomBy(1.5),
      "=": () => this.zoomBy(1.5),
      "-": () => this.zoomBy(1 / 1.5),
      0: () => this.fit(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
