"""pi-jax envs"""

from pi_jax import envs
from pi_jax.cli.commands import Envs
from pi_jax.envs.catalog import SUITES
from pi_jax.tabular.models import BUILT_IN


def run(command: Envs, _: dict[str, str]) -> None:
    if command.suite is not None:
        print(*envs.names(command.suite), sep="\n")
        return
    print("gymnax:", *sorted(set(envs.names()) - set(BUILT_IN)), sep="\n  ")
    print("\nKnown models, for train and solve:", *BUILT_IN, sep="\n  ")
    print("\nSuites; `pi-jax envs SUITE` lists one:", *SUITES, sep="\n  ")
