"""Tell the user's own modules from installed ones."""

import sys
from pathlib import PurePath

_LIBRARIES = {"pi_jax", "jax", "jaxlib", "flax", "optax", "gymnax", *sys.stdlib_module_names}


def is_own_module(name: str | None) -> bool:
    if str(name).partition(".")[0] in _LIBRARIES:
        return False
    place = PurePath(getattr(sys.modules.get(str(name)), "__file__", None) or "")
    return not {"site-packages", "dist-packages"} & set(place.parts)
