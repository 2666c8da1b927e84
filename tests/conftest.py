import gc
import os

import hypothesis
import pytest

# The tests spend their time compiling. Their subprocesses inherit this too.
FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",  # a third of the time
    "--xla_cpu_multi_thread_eigen=false",
    "--xla_cpu_parallel_codegen_split_count=1",
]
os.environ.setdefault("PJRT_NPROC", "1")  # each core has a worker, so XLA's threads only compete
os.environ["XLA_FLAGS"] = " ".join([*FLAGS, os.environ.get("XLA_FLAGS", "")])
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(200_000)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ["MPLBACKEND"] = "agg"

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "cache")


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Unoptimised code compiles in half the time, and most tests run it only briefly."""
    import jax

    is_optimized = request.node.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not is_optimized)


@pytest.fixture(scope="session", autouse=True)
def no_disk_cache():
    """A command would turn it on for the whole process, and slow every later compilation."""
    import jax

    jax.config.update("jax_enable_compilation_cache", False)  # or each program is still hashed
    with pytest.MonkeyPatch.context() as patch:
        for name in ("train", "tune", "study", "eval", "solve"):
            patch.setattr(f"pi_jax.cli.{name}_command.keep_compilations", lambda: None)
        patch.setattr("pi_jax.cli.train_command.keep_traces", lambda: None)
        yield


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the programs compiled from now on."""
    import jax

    names = []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
