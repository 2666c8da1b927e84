"""pi-jax train"""

import functools
import re
from pathlib import Path

import jax

from pi_jax._base.checks import check_count
from pi_jax._base.fingerprints import fingerprint
from pi_jax.cli.commands import Train
from pi_jax.cli.grid_flags import parsed
from pi_jax.cli.startup import import_gymnax, keep_compilations, keep_traces
from pi_jax.cli.summary import print_summary
from pi_jax.cli.terminal import resumable
from pi_jax.cli.train_settings import key_of, requested
from pi_jax.storage import files, folders, launches, outputs
from pi_jax.storage.manifests import Manifest
from pi_jax.sweeps import hosts, plans
from pi_jax.sweeps.progress import TensorBoard
from pi_jax.sweeps.run import carry_out


def run(command: Train, dotted: dict[str, str]) -> None:
    if parsed({"distributed": command.distributed}).get("distributed"):
        # That service would swallow SIGTERM, and a sweep does its own saving.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize()
    keep_compilations()
    keep_traces()
    import_gymnax()
    with hosts.Team() as team:
        out = command.out and files.local_folder("--out", command.out)
        callback = TensorBoard(command.tensorboard) if command.tensorboard else None
        config, points, options, start = requested(command, dotted)
        evaluation = {name: options[name] for name in ("eval_episodes", "eval_every")}
        plan = plans.make(
            config,
            key_of(options["seed"]),
            points,
            start=start,
            num_seeds=check_count("seeds", options["seeds"]),
            **evaluation,
        )
        name = re.sub(r"[^\w-]", "-", config.env.unwrapped.label() or "run")
        digest = fingerprint(plan.manifest.identity())[:8]
        out = out or _default_folder(Path("runs", f"{name}-{digest}").resolve(), plan.manifest)
        flags = parsed(
            {flag: getattr(command, flag) for flag in ("checkpoint_seconds", "progress")}
        )
        with resumable(out):
            results = carry_out(plan, team, out, callback=callback, **flags)
    if team.is_leader:
        from pi_jax.analysis import plots

        curves = plots.learning_curves(results)
        outputs.publish(out / "curves.png", functools.partial(plots.save, curves))
        print(f"The settings, metrics, curves and checkpoints are in {out}\n")
        print_summary(results)


def _default_folder(usual: Path, asked: Manifest) -> Path:
    """The folder named after the settings or, if that holds other code, after the code too."""
    (launch,) = asked.launches
    for_this_code = usual.with_name(f"{usual.name}-{fingerprint(launch['programs'])[:8]}")
    if for_this_code.exists():
        return for_this_code
    if not (usual / "run.json").exists():
        return usual
    saved = folders.read(usual)
    is_other = saved.identity() != asked.identity() or launches.changed_code(saved.launches, launch)
    return for_this_code if is_other else usual
