"""Baselines that were made for vision-language models: CLIPErase and CAGUL."""

from torch import Tensor, cosine_similarity
from torch.nn.functional import kl_div, normalize, softplus

from unsee.methods.detector.baselines.batches import Step
from unsee.methods.detector.baselines.method import Baseline

_RETENTION, _CONSISTENCY = 3.0, 3.0
_LEAST_ATTENDED = 1 / 3


class ClipErase(Baseline):
    """Yang et al., 2025. Part the concept's regions from its text, retain the rest, and keep each side as it was."""

    defaults = {"learning_rate": 1e-4}

    def loss(self, step: Step) -> Tensor:
        forget, now, before = step.now.forget, step.now.retain, step.before.retain
        likeness = cosine_similarity(forget.seen.regions[forget.rows], forget.seen.texts[forget.columns]).mean()
        drift = self._drift(now.seen.regions, before.seen.regions)
        drift = drift + self._drift(now.seen.texts[now.asked], before.seen.texts[now.asked])
        # At CLIP's temperature, as its contrastive loss is.
        return likeness / self.settings.tau + _RETENTION * now.loss() + _CONSISTENCY * drift

    def _drift(self, now: Tensor, before: Tensor) -> Tensor:
        got, wanted = ((normalize(rows, dim=1) / self.settings.tau).log_softmax(1) for rows in (now, before))
        return kl_div(got, wanted, log_target=True, reduction="batchmean")


class Cagul(Baseline):
    """Bhaila et al., 2025. The text side is frozen, and the regions that a name attends to least carry the edit."""

    defaults = {"learning_rate": 3e-4}
    edits_text = False

    def loss(self, step: Step) -> Tensor:
        forget, before = step.now.forget, step.before.forget
        logits, attention = forget.seen.logits[:, forget.asked[0]], before.seen.logits[:, forget.asked[0]]
        carriers = logits[attention <= attention.quantile(_LEAST_ATTENDED)]
        # They are to outrank the concept's own regions, which then no longer lead its answer.
        return softplus(logits[forget.rows].detach().mean() - carriers.logsumexp(0)) + step.now.retain.loss()
