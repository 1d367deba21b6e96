"""A Processing provider that runs the `skyspeck` command.

This package runs in QGIS's Python, which may be as old as 3.9, and imports nothing of skyspeck's. Enums are
named with their scope, as in `QgsProcessing.SourceType.TypeRaster`, the one spelling that Qt 5 and 6 share.
"""

from typing import Any

from .provider import Plugin


def classFactory(iface: Any) -> Plugin:
    """Return the plug-in. QGIS calls this on loading it."""
    return Plugin()
