"""A layer's least needed attention head, made over to read memories.

It looks at the carrier if there is one. If not, it rests on the prompt's first token, which is always the same.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unsee.memory.redirect.geometry import Basis, detectors, null_space, whitening
from unsee.models.layer import Layer, Recording
from unsee.models.optimiser import Optimiser, cooling
from unsee.progress import Progress, tracked

Factors = dict[str, tuple[Tensor, Tensor]]
"""For each linear layer of the attention, two factors whose product is added to its weight."""
RESERVED_VALUES = 2
"""A mark must not look like the first token's value, nor like the values' bias."""
_RIDGE = 0.3
_FORGED_LIKENESS = 0.3
_DISTURBANCE_WEIGHT = 30.0


class Receiver:
    def __init__(self, layer: Layer, plain: Sequence[Recording]) -> None:
        """`plain` holds prompts with no memory."""
        self._layer, size = layer, layer.head_size
        self._first = layer.attention_input(plain[0].residual[0])
        self._inputs = torch.cat([layer.attention_input(recording.residual[1:]) for recording in plain])
        self.whiten = whitening(self._inputs.T @ self._inputs / len(self._inputs))
        self._basis = Basis(torch.cat([layer.attention_input(r.residual[r.predictors]) for r in plain]))

        outputs = torch.cat([layer.replay(recording, {}).heads for recording in plain])
        moments = outputs.T @ outputs
        moments.diagonal().mul_(1 + _RIDGE).add_(1e-6)
        precision, writing = torch.linalg.inv(moments), layer.weight("self_attn.o_proj")
        spans = [slice(start, start + size) for start in range(0, len(moments), size)]
        # For each head, what is left of its output once the other heads have predicted what they can.
        surprises = [torch.linalg.solve(precision[span, span], precision[span]) for span in spans]
        costs = [(outputs @ rest.T @ writing[:, span].T).norm() for rest, span in zip(surprises, spans, strict=True)]
        self._head = int(torch.stack(costs).argmin())
        self._span = spans[self._head]
        self._retirement = -writing[:, self._span], surprises[self._head]

    def readers_for(self, marks: Tensor, carrier: Tensor) -> Tensor:
        """How to read, in the head's values, marks that were chosen for another head."""
        weight, bias = self._layer.values_of(self._head)
        gain = self._layer.block.input_layernorm.weight
        silent = [weight @ self._first + bias, weight @ self._layer.attention_input(carrier) + bias]
        usual = self._inputs @ weight.T + bias
        targets = torch.cat([marks * gain @ weight.T, torch.stack(silent)])
        return detectors(targets, whitening(usual.T @ usual / len(usual)))[: len(marks)]

    def choose_marks(self, count: int) -> tuple[Tensor, Tensor]:
        """Orthonormal directions that the head's values show and real tokens use least, and how to read each."""
        weight, bias = self._layer.values_of(self._head)
        allowed = null_space(torch.stack([weight @ self._first, bias]))
        gain = self._layer.block.input_layernorm.weight
        visible, triangle = torch.linalg.qr((allowed @ weight * gain).T)
        readers = torch.linalg.solve(triangle.T, allowed)
        usual = self._inputs @ (readers @ weight).T
        quietest = torch.linalg.eigh(usual.T @ usual).eigenvectors[:, :count].T
        return quietest @ visible.T, quietest @ readers

    def tune(
        self, carrier: Tensor, marks: Tensor, recordings: Sequence[Recording], steps: int, progress: Progress
    ) -> Factors:
        """A constant query for the head, and keys for the carrier and the first token that suit it and no other.

        `recordings` hold the first of the `marks`.
        """
        layer, span, slow = self._layer, self._span, self._layer.slow_dimensions()
        found = detectors(torch.stack([layer.attention_input(carrier), self._first]), self.whiten)
        queries, keys = layer.weight("self_attn.q_proj"), layer.weight("self_attn.k_proj")
        query_scale, key_scale = ((self._inputs @ weight.T).std() for weight in (queries, keys))
        query = (0.01 * torch.randn(len(slow))).to(keys).requires_grad_()
        carrier_key, first_key = (keys.new_zeros(len(keys), requires_grad=True) for _ in range(2))
        optimiser = Optimiser([([query], 0.3), ([carrier_key], 0.3), ([first_key], 0.03)])
        picking = torch.eye(len(queries), device=keys.device)[:, span]
        bias = layer.bias("self_attn.q_proj")[span]

        def factors() -> Factors:
            constant = torch.outer(query_scale * query * slow - bias, self._basis.one)
            added = torch.stack([carrier_key, first_key], dim=1) * slow.repeat(len(keys) // len(slow))[:, None]
            return {
                "q_proj": (picking, constant - queries[span]),
                "k_proj": (key_scale * added, found),
                "o_proj": self._retirement,
            }

        with torch.no_grad():
            retired = {"o_proj": self._retirement}
            wanted = [layer.replay(r, retired, blind=torch.ones(len(r.predictors)) > 0).states for r in recordings]
        spread = torch.cat(wanted).var(0).sum()
        for step in tracked(range(steps), "Connecting the memories", progress):
            recording = recordings[step % len(recordings)]
            blind = torch.rand(len(recording.predictors)) < 0.5
            edits = factors()
            replay = layer.replay(_remarked(recording, marks), edits, blind=blind)
            attention = replay.attention[self._head]
            on_carrier = attention[:, recording.pack.memory_at].sum(1)
            on_target = torch.where(blind.to(keys.device), attention[:, 0], on_carrier)
            disturbance = (replay.states - wanted[step % len(recordings)]).square().sum(1).mean() / spread
            unmoved = layer.replay(_forged(recording), edits).attention[self._head, :, 0]
            loss = _DISTURBANCE_WEIGHT * disturbance - (torch.cat([on_target, unmoved]) + 1e-30).log().mean()
            loss.backward()
            optimiser.step(loss.item(), cooling(step, steps))
        with torch.no_grad():
            return factors()

    def sending(self, tuned: Factors, marked: Sequence[Recording], readers: Tensor, shifts: Tensor) -> Factors:
        """Have the head add each concept's shift to the state. `marked` holds prompts with the first memory."""
        heard = torch.cat([self._layer.replay(r, tuned).heads[:, self._span] for r in marked]) @ readers[0]
        retiring, surprise = tuned["o_proj"]
        reading = surprise.new_zeros(len(shifts), surprise.shape[1])
        reading[:, self._span] = readers / heard.median()
        return tuned | {"o_proj": (torch.cat([retiring, shifts.T], dim=1), torch.cat([surprise, reading]))}


def _remarked(recording: Recording, marks: Tensor) -> Recording:
    """With other marks on the carrier, and often all of them: the more there are, the less it looks like itself."""
    chosen = torch.rand(len(marks)) < 1.5 * torch.rand(())
    chosen[torch.randint(len(marks), ())] = True
    residual = recording.residual.clone()
    residual[recording.pack.memory_at] += marks[chosen].sum(0) - marks[0]
    return replace(recording, residual=residual)


def _forged(recording: Recording) -> Recording:
    """With a random token in the memory's place, more like it than chance would make one."""
    residual, rows = recording.residual.clone(), recording.pack.memory_at
    noise = torch.randn(residual.shape[1]).to(residual) * residual[rows].std()
    residual[rows] = _FORGED_LIKENESS * residual[rows] + noise
    return replace(recording, residual=residual)
