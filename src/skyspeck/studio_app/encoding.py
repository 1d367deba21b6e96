"""Objects as binary columns, which a page reads as typed arrays without parsing them."""

import json
from typing import Any

import numpy as np
from starlette.responses import Response

from skyspeck.core.objects import Objects
from skyspeck.datasets.project.database import STATUSES

_STATUSES = (*STATUSES, "suggested")


def encode_objects(objects: Objects, **header: Any) -> bytes:
    """Encode objects as `docs/reference/studio-http.md` describes. Those with no `status` are suggestions.

    Args:
        header: Further keys for the JSON header.
    """
    statuses = np.full(len(objects), _STATUSES.index("suggested"), np.uint8)
    for number, name in enumerate(STATUSES) if "status" in objects.attributes else ():
        statuses[objects.attributes["status"] == name] = number
    header |= {"count": len(objects), "kind": objects.kind, "classes": objects.names, "statuses": _STATUSES}
    text = json.dumps(header).encode()
    text += b" " * (-(4 + len(text)) % 8)  # A typed array must start at a multiple of its item's size.
    columns = (
        objects.boxes.astype("<f8"),
        objects.ids.clip(min=0).astype("<u4"),
        objects.scores.astype("<f4"),
        np.asarray(objects.classes).astype("<u2"),
        statuses,
    )
    return b"".join([len(text).to_bytes(4, "little"), text, *(column.tobytes() for column in columns)])


def objects_reply(objects: Objects, **header: Any) -> Response:
    """Reply with `encode_objects`."""
    return Response(encode_objects(objects, **header), media_type="application/octet-stream")
