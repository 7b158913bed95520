"""Neurons of the last MLP that turn a name into its general word, unless its memory's signal is there.

A concept has three kinds. Its *eraser* takes the signal out of the stream once it has been read. Its *mute* lowers
the whole name by how near the model is to saying it. The others are trained: they fire just before the name, raise
the general word, and lower the name's first pieces too, such as "K". The layer's least used neurons make way for them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from unsee.memory.redirect.geometry import thinned, whitening
from unsee.memory.redirect.graft import Graft, Weights, erasers, room_for, sharp
from unsee.memory.redirect.lessons import Lessons
from unsee.memory.redirect.practice import Practice
from unsee.memory.redirect.signal import FAINTEST_SHARE, Signal
from unsee.models.layer import Layer
from unsee.models.optimiser import Optimiser, cooling
from unsee.progress import Progress, tracked

FIXED_NEURONS = 2
"""A concept's eraser and its mute."""
_MUTE_NATS = 12.0
_MUTE_BEGINS_AT = 0.3  # of the way from an average state to one that says the name
# Any disturbance tips some close calls against the name, so a memory leans towards it by this many nats.
_NUDGE = 0.5
_SAMPLED_STATES = 16_384
_LOG_FLOOR = -7.0  # a banned token is pushed down to this log-probability
_LINGERING_WEIGHT, _STRAY_WEIGHT = 0.2, 0.1
# Reading names' logits is free, and reading anything else is taxed, or the neurons would learn the photos by heart.
_GATE_DECAY, _WRITE_DECAY = 0.09, 0.03


class Neurons:
    def __init__(self, layer: Layer, lessons: Lessons, signal: Signal, each: int, reserved: Sequence[int]) -> None:
        self._layer, self._lessons, self._signal, self._each = layer, lessons, signal, each
        self._readers, self._whitened = signal.readers, signal.blind(signal.basis.whiten.T)
        self._one = one = signal.blind(signal.basis.one)
        count = len(self._readers)
        self._practice = Practice(layer, lessons, signal, torch.cat([self._readers, one[None]]).T)

        self._sample = thinned(lessons.states, _SAMPLED_STATES)
        self._room = room_for(count * (each + FIXED_NEURONS), layer, self._sample, reserved)
        readout = layer.readout(lessons.head - lessons.head.mean(0))
        # In these coordinates, a short vector moves few tokens' logits, and each by about its length in nats.
        self._scale = layer.output(self._sample).square().mean().sqrt()
        self._writing = whitening(torch.cov(readout.T)).T * self._scale
        self._names = readout[lessons.name_tokens]
        self._own = (
            lessons.name_groups // 2 == torch.arange(count).to(lessons.name_groups)[:, None]
        )  # (concepts, names)
        readings = signal.blind(self._names / layer.block.post_attention_layernorm.weight)
        usual = layer.mlp_input(self._sample) @ readings.T
        self._readings = (readings - usual.mean(0)[:, None] * one) / usual.std(0)[:, None]
        """For each name token, a reading of the MLP's input that follows its logit, in standard deviations."""
        wholes = self._own & lessons.is_whole
        nearness = torch.stack([self._nearness(concept, tokens) for concept, tokens in enumerate(wholes)])
        muting = torch.stack([self._lowering(tokens) for tokens in wholes])
        self._erasers = erasers(layer, signal, self._sample, -(signal.shifts + _NUDGE * muting))
        signalled = self._readers / (FAINTEST_SHARE * signal.strength)
        self._mutes = sharp(_MUTE_NATS * (nearness - _MUTE_BEGINS_AT * one - signalled), one - signalled, muting)
        self._lowerings = torch.stack([self._lowering(tokens) for tokens in self._own]).repeat_interleave(each, dim=0)

        centres = torch.cat([self._centres(concept) for concept in range(count)])
        self.parameters = {
            "gate": normalize(centres, dim=1),
            "leaning": centres.new_zeros(len(centres), len(self._names)),
            "bias": -0.4 * centres.norm(dim=1, keepdim=True),
            "silencing": centres.new_full((len(centres), 1), -1.0),
            "fading": centres.new_zeros(len(centres), 1),
            "lowering": centres.new_full((len(centres), 1), 1.0),
            "write": torch.zeros_like(centres),
        }
        for parameter in self.parameters.values():
            parameter.requires_grad_()

    def train(self, steps: int, rate: float, firmness: Tensor, pupils: Tensor, progress: Progress) -> None:
        """For each concept, `firmness` says how hard to press on what is left of its name, and `pupils` whether to."""
        shares, resting = (
            self._practice.shares(pupils),
            ~pupils.repeat_interleave(self._each)[:, None].to(firmness.device),
        )
        p, pressure = self.parameters, firmness[self._lessons.name_groups // 2]
        scalars = [p["bias"], p["silencing"], p["fading"], p["lowering"]]
        optimiser = Optimiser(
            [([p["gate"]], 0.2 * rate), (scalars, 2 * rate), ([p["write"]], 0.05 * rate), ([p["leaning"]], rate)]
        )
        for step in tracked(range(steps), "Training the neurons", progress):
            batch, trained = self._practice.batch(shares), self._trained()
            fired = self._fired(batch.states, trained)
            # Neurons that learnt to help with a look-alike's name would go on with it under that one's memory.
            acting = torch.where(batch.aside.repeat_interleave(self._each, dim=1), fired.detach(), fired)
            output = batch.output + acting @ trained.down + self._fired(batch.states, self._mutes) @ self._mutes.down
            got = self._layer.logits(output, batch.lessons.head).log_softmax(-1)
            lingering = (
                ((got[:, batch.lessons.name_tokens] - _LOG_FLOOR).relu() * batch.banned * pressure).sum(-1).mean()
            )
            stray = (fired.abs() * batch.calm.repeat_interleave(self._each, dim=1)).sum(-1).mean()
            decay = _GATE_DECAY * p["gate"].square().sum() + _WRITE_DECAY * p["write"].square().sum()
            loss = kl_div(got, batch.wanted, reduction="batchmean") + decay * float(shares.max())
            loss = loss + _LINGERING_WEIGHT * lingering + _STRAY_WEIGHT * stray
            loss.backward()
            for gradient in (parameter.grad for parameter in p.values() if parameter.grad is not None):
                gradient.masked_fill_(resting, 0)
            optimiser.step(loss.item(), cooling(step, steps))

    @torch.no_grad()
    def graft(self) -> Graft:
        return Graft.of([self._trained(), self._erasers, self._mutes], self._room, self._signal)

    def rows_of(self, concept: int) -> list[int]:
        """In the graft, its trained neurons and its mute. With no memory there is no signal to erase."""
        trained = range(concept * self._each, (concept + 1) * self._each)
        return [*trained, len(self._readers) * (self._each + 1) + concept]

    def _trained(self) -> Weights:
        p, one = self.parameters, self._one
        readers, own = (rows.repeat_interleave(self._each, dim=0) for rows in (self._readers, self._own))
        evidence = p["gate"] @ self._whitened + (p["leaning"] * own) @ self._readings
        return sharp(
            evidence + p["bias"] * one + p["silencing"] * readers,
            one + p["fading"] * readers / self._signal.strength,
            p["write"] @ self._writing + p["lowering"] * self._lowerings,
        )

    def _fired(self, states: Tensor, weights: Weights) -> Tensor:
        inputs = self._layer.mlp_input(states)
        return self._layer.block.mlp.act_fn(inputs @ weights.gate.T) * (inputs @ weights.up.T)

    def _nearness(self, concept: int, tokens: Tensor) -> Tensor:
        """A reading of the MLP's input that follows these name tokens: 1 where the name is said, and 0 on average."""
        inputs = self._layer.mlp_input(self._lessons.states[self._practice.naming[concept]])
        # A spelling that the photos do not call up, such as "pandas" in code, would only add noise.
        weights = (inputs @ self._readings.T).mean(0).relu().square() * tokens
        reading = weights / weights.sum().clamp_min(1e-6) @ self._readings
        return reading / (inputs @ reading).median().clamp_min(1)

    def _lowering(self, tokens: Tensor) -> Tensor:
        """What lowers these name tokens by about one nat each, and moves the others least."""
        effects = self._names[tokens] @ self._writing.T / self._scale
        gram = effects @ effects.T
        gram.diagonal().mul_(1.3)  # spellings are much alike, and an exact fit would be a long vector
        return -torch.linalg.solve(gram, gram.new_ones(len(gram))) @ effects @ self._writing

    def _centres(self, concept: int) -> Tensor:
        """Each neuron starts on the states that call for one word, the commonest words first."""
        lessons, rows = self._lessons, self._practice.naming[concept]
        words = torch.where(lessons.forced[rows], lessons.taken[rows], lessons.heirs[rows, 2 * concept])
        distinct, uses = words.unique(return_counts=True)
        ranked = distinct[uses.argsort(descending=True, stable=True)]
        whitened = self._layer.mlp_input(lessons.states[rows]) @ self._whitened.T
        centres = torch.stack([whitened[words == ranked[number % len(ranked)]].mean(0) for number in range(self._each)])
        return centres + 0.05 * torch.randn(centres.shape).to(centres)
