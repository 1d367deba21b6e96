"""The `studio` command."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from skyspeck import studio_app
from skyspeck.api.arguments import as_list, as_path
from skyspeck.api.calls import public
from skyspeck.api.keywords import LabelsArg, PathArg
from skyspeck.core.errors import SettingsError
from skyspeck.core.options import LabelOptions


@public
def studio(
    images: PathArg | Sequence[PathArg] | None = None,
    output: PathArg | None = None,
    *,
    model: PathArg | None = None,
    allow_coarse: bool = False,
    labels: LabelsArg | None = None,
    port: int | None = None,
    no_browser: bool = False,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    layer: str | None = None,
    class_field: str | None = None,
    boxes: Literal["upright", "oriented", "points"] | None = None,
) -> "studio_app.Studio":
    """Label imagery in your browser, with a model that learns as you go.

    Every edit is saved at once, and Ctrl-C stops the studio. In Python this returns as soon as the studio
    listens: call the result's `wait` in a script, and its `close` in a notebook.

    Args:
        images: Images, folders, wildcards or URLs to add. With none, the project is reopened as it is.
        output: The project: a new or empty folder, or an existing project.
        model: A model whose suggestions to start from. Its classes are added.
        allow_coarse: Use it even on imagery twice as coarse as its limit. The project remembers this.
        labels: A label file or a folder to import, in any format. No label is imported twice.
        port: The port to listen on, on this machine only. By default the same as last time, if it is free.
        no_browser: Print the address, and don't open a browser.
        bands: The bands to read, counted from 1.
        boxes: Label upright or oriented boxes, or points. By default, as the labels or the model do.
    """
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise SettingsError('The studio needs its extra. In skyspeck\'s folder, run: pip install ".[studio]"')
    if output is None:
        raise SettingsError("Name the project's folder with --output.")
    options = LabelOptions(bands=bands, gsd=gsd, layer=layer, class_field=class_field, boxes=boxes)
    labels = None if labels is None else as_path(labels)
    with ExitStack() as stack:
        listener = stack.enter_context(
            studio_app.listen_for(Path(output)) if port is None else studio_app.listen(port)
        )
        project = stack.enter_context(
            studio_app.open_project(Path(output), as_list(images), model, labels, options, allow_coarse)
        )
        running = studio_app.Studio(project, listener, stack.pop_all())
    if not no_browser:
        running.open_browser()
    return running
