"""The decisions about a contraction that hold on every backend."""

from dataclasses import replace
from typing import NamedTuple

from tnad._planning.network import Labels, Network
from tnad._planning.options import Options
from tnad._planning.ordering import choose_tree


class Blueprint(NamedTuple):
    network: Network  # with its tree
    sliced: Labels = ()


def draw_up(network: Network, dtype: str, options: Options) -> Blueprint:
    tree = choose_tree(network, options.optimize, options.progress)
    return Blueprint(replace(network, tree=tree))
