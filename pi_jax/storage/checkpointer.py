"""Orbax, set up so that each process saves its own arrays at its own pace. Slow to import."""

import asyncio
import functools
import logging
import re
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax
import tensorstore


class _WrittenByAnyProcess(orbax.type_handlers.NumpyHandler):
    """Orbax takes NumPy arrays to be the same on every host, and writes only the first host's."""

    async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
        async def write(array: np.ndarray, info: Any) -> None:
            await info.await_path_creation()
            place = {"driver": "file", "path": str(info.parent_dir / info.name)}
            layout = {"chunks": array.shape, "compressor": {"id": "zstd"}}
            spec = {"driver": "zarr", "kvstore": place, "metadata": layout}
            store = await tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape)
            await store.write(array)

        # Every write ends before an error is raised, so none outlives the event loop.
        for error in await asyncio.gather(*map(write, values, infos), return_exceptions=True):
            if error is not None:
                raise error
        return []


@functools.cache
def checkpointer() -> Any:
    # Orbax warns, at each save, that it skips the two features that we do not use.
    logging.getLogger("absl").addFilter(
        lambda x: not re.search("merge of OCDBT|ArrayMetadata", str(x.msg))
    )
    me = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handlers = orbax.type_handlers.create_type_handler_registry(
        (np.ndarray, _WrittenByAnyProcess())
    )
    handler = orbax.PyTreeCheckpointHandler(
        use_ocdbt=False, multiprocessing_options=alone, type_handler_registry=handlers
    )
    return orbax.Checkpointer(handler, multiprocessing_options=alone)
