"""The optional parts of the install."""

from importlib.util import find_spec

from skyspeck.core.errors import SettingsError


def has_torch() -> bool:
    return all(find_spec(name) for name in ("torch", "timm", "safetensors"))


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise SettingsError(f'{purpose} needs torch. In skyspeck\'s folder, run: pip install ".[train]"')
