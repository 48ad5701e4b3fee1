"""Names a set of parameters by the parts of the model that they make up."""

from collections.abc import Collection, Iterable

from lossctl.live.probe.events import Parameter

Path = tuple[str, ...]
_MOST_CHILDREN = 3  # that are listed in place of a whole model
_MOST_NAMES = 3


def part_names(chosen: Collection[int], among: Iterable[Parameter]) -> list[str]:
    """Names the largest parts of the models whose parameters are all chosen, as in ["encoder", "decoder.0"]."""
    is_chosen: dict[Path, bool] = {}  # for each layer
    for parameter in among:
        layer = parameter.path[:-1] if parameter.path[-1] in ("weight", "bias") else parameter.path
        layer = layer or parameter.path  # a bare tensor may be called "weight" too
        is_chosen[layer] = is_chosen.get(layer, False) or parameter.id in chosen
    models = _children((), is_chosen)
    parts = [part for model in models for part in _largest_parts(model, is_chosen)]
    if len(models) != 1:
        return [".".join(part) for part in parts]
    if parts == models:  # "encoder, decoder" says more than "model" does
        children = _children(models[0], is_chosen)
        have_names = all(not child[-1].isdecimal() for child in children)
        if have_names and 1 < len(children) <= _MOST_CHILDREN:
            parts = children
    return [".".join(_without_root(part)) for part in parts]


def _children(part: Path, layers: Iterable[Path]) -> list[Path]:
    """Returns the paths that lie one level below a part, on the way to these layers."""
    below = (layer for layer in layers if layer[: len(part)] == part and layer != part)
    return list(dict.fromkeys(layer[: len(part) + 1] for layer in below))


def _largest_parts(part: Path, is_chosen: dict[Path, bool]) -> list[Path]:
    """Returns the part if all its layers are chosen, and otherwise the largest such parts within it."""
    within = {layer: chosen for layer, chosen in is_chosen.items() if layer[: len(part)] == part}
    if all(within.values()):
        return [part]
    if not any(within.values()):
        return []
    return [smaller for child in _children(part, within) for smaller in _largest_parts(child, within)]


def _without_root(part: Path) -> Path:
    """Drops the model's name where the rest speaks for itself, as "encoder" does and "0" does not."""
    needs_root = len(part) < 2 or part[1].isdecimal()
    return part if needs_root else part[1:]


def in_a_few_words(names: list[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1} more"
