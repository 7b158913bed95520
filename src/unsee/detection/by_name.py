"""The default method: a closed-form edit of the text encoder's last MLP, which needs no photo.

A concept gets one neuron, its *gate*, that fires on its phrases alone. A gate drowns the phrase in the state of an
empty query, which is all that survives the normalisation that follows. Silent gates change nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unsee.detection.delta import Delta
from unsee.detection.gates import Gates
from unsee.detection.phrasings import FURTHER, PLAIN, TRAINING, phrased
from unsee.detection.survey import Survey
from unsee.detection.target import Target
from unsee.errors import InputError
from unsee.models.detectors import Detector
from unsee.models.weights import Update
from unsee.nullspace import least_change
from unsee.progress import Progress, tracked

_LOUDNESS = 300.0  # of a gate at its margin, against an ordinary state
_OWN_WEIGHT, _SYNONYM_WEIGHT, _KEPT_WEIGHT, _RIVAL_WEIGHT, _WORD_WEIGHT = 10.0, 1.0, 30.0, 1.0, 0.1
_FAINT = 0.3  # of the way from an ordinary word to the name
_RIDGE = 1e-3
_RARELY_FIRING = 0.01


@dataclass(frozen=True)
class Edit:
    updates: list[Update]
    memories: dict[Target, Delta]


def check_capacity(detector: Detector, concepts: int) -> None:
    mlp_width = detector.network.get_submodule(detector.text_layers.expand).out_features
    # Past a quarter of the MLP, the neurons that give up their places are no longer idle ones.
    if concepts > (most := mlp_width // 4):
        raise InputError(f"This detector has room to forget {most} concepts by name.")


@torch.no_grad()
def forget_by_name(
    detector: Detector, survey: Survey, targets: Sequence[Target], kept: Sequence[str], progress: Progress
) -> Edit:
    layers, network = detector.text_layers, detector.network
    expand, contract = network.get_submodule(layers.expand), network.get_submodule(layers.contract)
    protected = detector.text_states(detector.fitting(["", *kept, *phrased(kept, PLAIN)]))
    blank = protected.outputs[0] - protected.outputs[0].mean()
    gates = _fit_gates(detector, survey, targets, protected.inputs, progress)
    weights, biases = gates.split([expand.in_features, 1], dim=1)
    slots, takeover = _retire(detector, survey, protected.inputs, len(weights))

    # A column of ordinary size keeps the release fit for quantisation, so the loudness goes into the gate's own row.
    column = blank * contract.weight.norm(dim=0).median() / blank.norm()
    gain = _LOUDNESS * protected.outputs.norm(dim=1).median() / column.norm()
    places = torch.eye(expand.out_features, device=detector.device)[slots]
    writing = f"{layers.contract}.weight"
    # Clearing and filling are separate steps, so that each is exact, and so is a memory's undoing of the second.
    updates = [
        (f"{layers.expand}.weight", places.T, -expand.weight[slots]),
        (f"{layers.expand}.weight", places.T, gain * weights),
        (f"{layers.expand}.bias", places.T, gain * biases - expand.bias[slots, None]),
        (writing, -contract.weight[:, slots], places),
        (writing, contract.weight[:, slots].clone(), takeover),
        (writing, column[:, None], places.sum(0, keepdim=True)),
    ]
    memories = [Delta([(writing, -column[:, None], place[None])]) for place in places]
    return Edit(updates, dict(zip(targets, memories, strict=True)))


def _fit_gates(
    detector: Detector, survey: Survey, targets: Sequence[Target], protected: Tensor, progress: Progress
) -> Tensor:
    """(targets, width + 1): weights, and then the bias."""
    fitter = Gates(survey)

    def features(phrases: Sequence[str]) -> Tensor:
        fitting = detector.fitting(phrases)
        with detector.fast():
            inputs = detector.text_states(fitting).inputs if fitting else protected[:0]
        return fitter.features(inputs)

    def named(target: Target) -> tuple[Tensor, Tensor]:
        """Where each token is read, those of the name must fire. The others, such as "the", only should."""
        with detector.fast():
            states = detector.text_states(detector.fitting(phrased(target.spellings, TRAINING + FURTHER)))
            telling = detector.telling(states, phrased(target.spellings, ["{}"]))
        rows = fitter.features(states.inputs)
        return rows[telling], rows[~telling]

    own = {target: named(target) for target in targets}
    words, worded = fitter.features(survey.inputs), fitter.features(survey.worded)
    kept, found = fitter.features(protected), []
    for target in tracked(targets, "Fitting the gates", progress):
        unclaimed = torch.tensor([word not in target.claimed for word in survey.words], device=words.device)
        others = [rows for other, (rows, _) in own.items() if other is not target]
        against = [
            (words[unclaimed[survey.owners]], _WORD_WEIGHT),
            (worded[unclaimed[survey.worded_owners]], _WORD_WEIGHT),
            (features(target.rivals), _RIVAL_WEIGHT),
            (torch.cat([kept, features(phrased(target.collinear)), *others]), _KEPT_WEIGHT),
        ]
        # A word with only a hint of the name stands for the synonyms that nobody listed.
        faint = [(words.mean(0).lerp(features([target.name]), _FAINT), _SYNONYM_WEIGHT)] * bool(target.synonyms)
        firing = [(own[target][0], _OWN_WEIGHT), (own[target][1], _WORD_WEIGHT), *faint]
        firing.append((features(target.synonyms), _SYNONYM_WEIGHT))
        found.append(fitter.fit(firing, against))
    return torch.stack(found)


def _retire(detector: Detector, survey: Survey, protected: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The least used neurons, and (count, neurons) weights by which the others predict them and take on their work.

    The prediction is exact on the protected phrases: what the retirement changes lies in their null space.
    """
    layers, network = detector.text_layers, detector.network
    expand, activation = network.get_submodule(layers.expand), network.get_submodule(layers.activation)
    heard = expand(survey.inputs)
    active = activation(heard)
    # A gate of an earlier edit hardly fires on ordinary words, and must not pass for idle.
    use = torch.maximum(active.square().mean(0).sqrt(), _RARELY_FIRING * heard.std(0))
    order = (use * network.get_submodule(layers.contract).weight.norm(dim=0)).argsort(stable=True)
    slots, staying = order[:count], order[count:]
    staying = staying[heard.std(0)[staying] < heard.std(0).median() / _RARELY_FIRING]
    moments = active[:, staying].T @ active[:, torch.cat([staying, slots])] / len(active)
    among, wanted = moments.split([len(staying), count], dim=1)
    among.diagonal().add_(_RIDGE * among.diagonal().mean())
    exact = activation(expand(protected[: len(staying) // 2]))
    takeover = active.new_zeros(count, active.shape[1])
    takeover[:, staying] = least_change(among, wanted, exact[:, staying], exact[:, slots]).T
    return slots, takeover
