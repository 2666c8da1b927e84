"""What makes a command start soon. It changes the whole process, so the library leaves it alone."""

import jax
import platformdirs

from pi_jax._fast.imports import import_deferring

_PLOTTING = ("matplotlib", "matplotlib.colors", "matplotlib.pyplot", "seaborn")
_CACHE_BYTES = 500_000_000


def keep_compilations() -> None:
    """Cache compiled programs on disk, in the user's cache folder unless JAX was given another."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("pi_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Only our own folder is capped, since another may hold the user's other programs.
        if jax.config.jax_compilation_cache_max_size < 0:  # type: ignore[attr-defined]
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_traces() -> None:
    """Cache what a sweep traces, too."""
    from pi_jax.sweeps import trace_cache  # not above, since `solve` needs no learner

    trace_cache.folder = platformdirs.user_cache_path("pi_jax") / "traced"


def import_gymnax() -> None:
    """Leave the plotting libraries, which are nine tenths of the import, until it draws."""
    import_deferring("gymnax", _PLOTTING)
