"""Find small objects in coarse, noisy, very large overhead imagery."""

from skyspeck.core import telemetry as _telemetry

_telemetry.switch_off()
