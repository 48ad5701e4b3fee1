"""Records the backward passes and the optimisers' steps."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from . import gradients
from .crashes import with_lost_tensor
from .events import FailedPass, LateUpdate, Pass, Place, Term, Unused, Update
from .finite import SavedTensors
from .graph import Graph
from .nodes import Site
from .operations import Kind
from .recorder import FIRST_BATCHES, Recorder
from .replay import is_unbounded
from .taped import TapedNode
from .tensors import Tensor, first_line, is_on_a_gpu
from .terms import Addend, addends_by_site, term_of, unscaled

_ENOUGH_UPDATES, _MOST_BATCHES = 5, 200  # the parameters are followed until either, and for the first batches
_MOST_UPDATES = 2000  # a script may step with no backward pass, or have an optimiser for each parameter
_MOST_MEASUREMENTS = 3  # of one place, whose terms may change
_MOST_FAILURES = 3  # backward passes that raise, and are written
_MOST_MEASURED_TERMS = 12  # each costs a backward pass
_WAITING_TIME = 4  # batches: a loss may be computed before another's backward pass, and have its own later
_MOST_UNUSED = 60  # that are written for one site


class Pending(NamedTuple):
    """What is known of a backward pass before it runs. It has no graph and no event in an ordinary late batch."""

    place: Place
    loss: Tensor
    graph: Graph | None
    event: Pass | None
    saved: list[SavedTensors]


class Passes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known_terms: dict[int, set[object]] = {}  # by slot
        self._measurements: Counter[int] = Counter()
        self._differentiated: dict[int, Site] = {}  # the pass that went through each function, by its number
        self._unused: Counter[int] = Counter()
        self._updates = self._failures = 0
        self._stepped_late: set[int] = set()
        self._last_update: Site | None = None
        self._open_updates: list[tuple[Update, bool]] = []  # each with whether it has a closure

    @property
    def _follows_parameters(self) -> bool:
        """Says whether each parameter's gradient and change are still recorded, as they are early on."""
        batch = self._recorder.batch
        if self._updates > _MOST_UPDATES:
            return False
        return batch <= FIRST_BATCHES or (self._updates < _ENOUGH_UPDATES and batch <= _MOST_BATCHES)

    def before(self, losses: list[Tensor], seeds: list[Tensor], is_by_autograd_grad: bool) -> Pending | None:
        """Records what a backward pass starts from, before it frees the graph. `seeds` are any given gradients."""
        recorder, loss = self._recorder, losses[0]
        if not (place := recorder.place("backward")):
            return None
        recorder.log.count(place.slot)
        if not recorder.is_taping and not self._follows_parameters:
            if loss.numel() == 1 and not is_on_a_gpu(loss):
                recorder.finiteness.check_loss(place, recorder.batch, loss, loss.item(), node=None)
            return Pending(place, loss, graph=None, event=None, saved=recorder.finiteness.keep_operands(loss, None))

        node = recorder.tape.find(loss) if recorder.is_taping else None
        if recorder.is_taping and node is None and loss.is_leaf:  # as from Variable(loss), which the tape cannot see
            node = recorder.tape.node_of(loss, place.site)
        graph = Graph(losses, node)
        value = loss.item() if loss.numel() == 1 else None
        parameters = recorder.parameters.among(graph.leaves)
        total = unscaled(node) if node else None
        terms: tuple[Term, ...] = ()
        if value is not None:
            factor = seeds[0].item() if seeds else 1.0  # as in backward(-one)
            if total:
                recorder.finiteness.is_scaled |= total is not node
                recorder.finiteness.remember_graph(place, graph)
                terms = self._terms(place, total, factor, graph, parameters)
            value = factor * (total.value if total else value)
            recorder.finiteness.check_loss(place, recorder.batch, loss, value, total)
        event = Pass(place, recorder.batch, value, total, terms, graph.loss_slots(), is_by_autograd_grad)
        if self._follows_parameters:
            event = self._with_parameters(event, graph, parameters)
        return Pending(place, loss, graph, event, recorder.finiteness.keep_operands(loss, graph))

    def _with_parameters(self, event: Pass, graph: Graph, parameters: list[Tensor]) -> Pass:
        """Adds which parameters a pass reaches, and what has happened to all of them since the pass before."""
        recorder = self._recorder
        return event._replace(
            in_graph=tuple(map(id, parameters)),
            reaches_inputs=len(parameters) < len(graph.leaves),
            is_in_a_closure=recorder.is_in_an_update,
            changed=recorder.parameters.changed(),
            moved=recorder.parameters.share_moved(),
            made_anew=recorder.parameters.made_anew(graph.leaves),
            cleared_at=recorder.cleared_at,
            with_gradient_before=tuple(recorder.parameters.gradient_sizes()),
        )

    def _terms(
        self, place: Place, total: TapedNode, factor: float, graph: Graph, parameters: list[Tensor]
    ) -> tuple[Term, ...]:
        """Splits a total into its terms and logs their nodes. They are measured when a place shows a new one."""
        groups = addends_by_site(total, factor)
        terms = list(map(term_of, groups))
        known = self._known_terms.setdefault(place.slot, set())
        if any(term.key not in known for term in terms) and self._measurements[place.slot] < _MOST_MEASUREMENTS:
            self._measurements[place.slot] += 1
            known.update(term.key for term in terms)
            self._recorder.log.add_history(total)
            terms = self._measured(terms, groups, total, graph, parameters)
        for term in terms:
            self._recorder.log.add_nodes([total, *filter(None, [term.addition]), *term.path])
        return tuple(terms)

    def _measured(
        self, terms: list[Term], groups: list[list[Addend]], total: TapedNode, graph: Graph, parameters: list[Tensor]
    ) -> list[Term]:
        """Finds what each term trains and how strongly, and whether it has a floor. It also looks for leaks."""
        recorder = self._recorder
        obstacle = graph.obstacle_to_another_pass()
        if recorder.tape.has_seen_hooks:
            obstacle = "the script has hooks on gradients, which would run again"
        by_id = {id(parameter): parameter for parameter in parameters}
        with_gradient = [addends for addends in groups if addends[0].node.has_gradient]
        wants_shares = 1 < len(with_gradient) <= _MOST_MEASURED_TERMS
        all_addends = [addend for addends in with_gradient for addend in addends]

        measured = []
        for term, addends in zip(terms, groups):
            trained = [tensor for tensor in gradients.trained_by(addends, graph) if id(tensor) in by_id]
            term = term._replace(trains=tuple(map(id, trained)))
            if addends in with_gradient:
                term = term._replace(is_unbounded=is_unbounded(addends, all_addends, by_id))
            if wants_shares and not obstacle:
                with suppress(RuntimeError):  # the script's own pass will raise the same
                    term = term._replace(gradient_norm=gradients.gradient_norm(addends, graph, parameters))
            measured.append(term)

        suspects = gradients.leak_suspects(total)
        if suspects and not obstacle:
            with suppress(RuntimeError):
                for dependence in gradients.row_dependences(total, *suspects, graph):
                    recorder.log.write(dependence, later=True)
        if obstacle and wants_shares:
            recorder.note_unchecked("each term's share of the gradient", obstacle)
        if obstacle and suspects:
            recorder.note_unchecked("leaks between tokens or samples", obstacle)
        return measured

    def after(self, pending: Pending) -> None:
        """Records the gradients that a backward pass has left, checks that they are finite, and writes its event."""
        recorder = self._recorder
        place, loss, graph, event, saved = pending
        if event and event.follows_parameters:
            sizes = recorder.parameters.gradient_sizes()
            event = event._replace(with_gradient_after=tuple(sizes), is_finite=all(map(math.isfinite, sizes.values())))
            if event.value is not None:
                recorder.finiteness.check_gradient(place, event.batch, event.value, event.is_finite, saved)
        elif loss.numel() == 1:
            recorder.finiteness.check_later(place, recorder.batch, loss, saved)
        if event and graph:
            self.note_differentiated(graph, place.site)
            self._write_unused()
            recorder.log.write(event)

    def note_differentiated(self, graph: Graph, site: Site) -> None:
        """Remembers, in the first batches, which pass has gone through each function of a graph."""
        if self._recorder.batch <= FIRST_BATCHES:
            self._differentiated.update(dict.fromkeys(graph.by_sequence_number, site))
        else:
            self._differentiated.clear()

    def _write_unused(self) -> None:
        """Writes down the reductions and losses that have waited long enough for a backward pass."""
        recorder, scalars = self._recorder, self._recorder.tape.scalars
        while scalars and scalars[0].batch <= recorder.batch - _WAITING_TIME:
            node = scalars.popleft()
            has_had_enough = recorder.batch > FIRST_BATCHES or self._unused[node.site.number] > _MOST_UNUSED
            if has_had_enough or node.has_a_differentiable_use:
                continue
            parts: list[Any] = node.upstream_with_gradient(lambda earlier: earlier.size > 1)
            computed = (part for part in parts if part.size == 1 and part.edge)
            unused = [part for part in computed if part.edge[0] not in self._differentiated]
            if any(part.kind in (Kind.LOSS, Kind.REDUCTION) for part in unused):
                self._unused[node.site.number] += 1
                if self._unused[node.site.number] == 1:
                    recorder.log.add_history(node)
                recorder.log.add_nodes([node])
                recorder.log.write(Unused(node, any(part.was_read for part in unused)), later=True)

    def after_error(self, pending: Pending, error: Exception) -> None:
        """Writes down a backward pass that has raised, with the tensor that it missed."""
        self._failures += 1
        if self._failures > _MOST_FAILURES:
            return
        graph = pending.graph or Graph([pending.loss], None)
        failed = FailedPass(pending.place, self._recorder.batch, first_line(error), graph.total)
        if graph.total:
            self._recorder.log.add_history(graph.total)
        if pending.event:
            self._recorder.log.write(pending.event._replace(in_graph=None))
        self._recorder.log.write(with_lost_tensor(failed, graph, self._differentiated, self._last_update))

    def before_update(self, optimiser: Any, has_a_closure: bool) -> None:
        """Starts the record of an optimiser's step. Late in the run, only its first is noted."""
        recorder = self._recorder
        if not self._follows_parameters:
            if id(optimiser) not in self._stepped_late:
                self._stepped_late.add(id(optimiser))
                recorder.log.write(LateUpdate(id(optimiser)))
            return
        self._last_update, recorder.is_in_an_update = recorder.sites.here(), True
        rates = [float(group["lr"]) for group in optimiser.param_groups if group.get("lr") is not None]
        update = Update(
            optimiser=id(optimiser),
            site=self._last_update,
            batch=recorder.batch - 1,
            rate=max(rates, default=None),
            maximizes=any(group.get("maximize") for group in optimiser.param_groups),
            with_gradient=() if has_a_closure else recorder.parameters.used_by(optimiser),
        )
        self._open_updates.append((update, has_a_closure))

    def after_update(self, optimiser: Any) -> None:
        """Writes down an optimiser's step. One with a closure has made its backward passes only now."""
        if not self._open_updates:
            return
        update, has_a_closure = self._open_updates.pop()
        self._recorder.is_in_an_update = bool(self._open_updates)
        if any(outer.optimiser == update.optimiser for outer, _ in self._open_updates):  # it called super().step()
            return
        if has_a_closure:
            update = update._replace(
                batch=self._recorder.batch - 1, with_gradient=self._recorder.parameters.used_by(optimiser)
            )
        self._updates += 1
        self._recorder.log.write(update)
