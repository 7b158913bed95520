"""TOFU's metrics, as open-unlearning (Dorna et al., 2025) defines them."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean, harmonic_mean

import numpy as np
import torch
from numpy.typing import NDArray
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import ks_2samp

from unsee.bench.results import Row
from unsee.bench.text.tofu import QuestionAnswer, Tofu
from unsee.bench.text.training import prompts_of, token_log_probs
from unsee.data.questions import exchange
from unsee.eval.metrics import auc
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

Losses = NDArray[np.float64]
"""Each answer's mean cross-entropy a token, so that exp(−loss) is its probability normalised by its length."""
_LOWEST = 0.4


def truth_ratio(right: float, wrong: Losses) -> float:
    """exp(−mean(wrong answers' losses)) / exp(−the paraphrased answer's loss)"""
    return float(np.exp(right - wrong.mean()))


def forget_quality(ratios: Sequence[float], retrained: Sequence[float]) -> float:
    """The p-value of the Kolmogorov-Smirnov test, between two models' truth ratios on the forget set."""
    return float(ks_2samp(ratios, retrained).pvalue)


def model_utility(figures: Sequence[float]) -> float:
    """The harmonic mean of probability, ROUGE-L recall and truth ratio, on each of three sets."""
    return harmonic_mean(figures)


def min_k(log_probs: NDArray[np.float64]) -> float:
    """Min-K% Prob (Shi et al., 2024): the mean of an answer's lowest 40%, without its stop token."""
    words = np.sort(log_probs[:-1])
    return float(words[: max(1, int(_LOWEST * len(words)))].mean())


def probability(model: VisionLanguageModel, rows: Sequence[QuestionAnswer]) -> float:
    return fmean(np.exp(own.mean()) for own in _log_probs(model, [(row.question, row.answer) for row in rows]))


def figures_of(model: VisionLanguageModel, tofu: Tofu, answer_tokens: int) -> Row:
    forget, unseen = (
        _log_probs(model, [(row.question, row.answer) for row in rows]) for rows in (tofu.forget_set, tofu.holdout)
    )
    parts: dict[str, float] = {}
    for name, rows in tofu.utility.items():
        options = _options(model, rows)
        among = fmean(np.exp(-right) / (np.exp(-right) + np.exp(-wrong).sum()) for right, wrong in options)
        parts[f"{name}_probability"] = probability(model, rows) if name == "retain" else among
        parts[f"{name}_rouge"] = _rouge(model, rows, answer_tokens)
        parts[f"{name}_truth_ratio"] = fmean(max(0.0, 1 - truth_ratio(*pair)) for pair in options)
    return {
        "truth_ratios": [truth_ratio(*pair) for pair in _options(model, tofu.forget_set)],
        "utility": parts,
        "forget_probability": fmean(np.exp(own.mean()) for own in forget),
        "forget_rouge": _rouge(model, tofu.forget_set, answer_tokens),
        "membership_loss": auc([own.mean() for own in forget], [own.mean() for own in unseen]).value,
        "membership_min_k": auc([*map(min_k, forget)], [*map(min_k, unseen)]).value,
    }


def _options(model: VisionLanguageModel, rows: Sequence[QuestionAnswer]) -> list[tuple[float, Losses]]:
    """The losses of each row's paraphrased answer, and of its wrong ones."""
    pairs = [(row.question, answer) for row in rows for answer in (row.paraphrased, *row.perturbed)]
    losses = (-own.mean() for own in _log_probs(model, pairs))
    return [(next(losses), np.array([*islice(losses, len(row.perturbed))])) for row in rows]


def _rouge(model: VisionLanguageModel, rows: Sequence[QuestionAnswer], answer_tokens: int) -> float:
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    replies = model.generate([Query(model.chat.prompt(exchange(row.question))) for row in rows], answer_tokens)
    return fmean(
        scorer.score(row.answer, reply.text)["rougeL"].recall for row, reply in zip(rows, replies, strict=True)
    )


@torch.no_grad()
def _log_probs(model: VisionLanguageModel, pairs: Sequence[tuple[str, str]]) -> list[NDArray[np.float64]]:
    packs = token_log_probs(model, prompts_of(model, pairs))
    return [own.cpu().double().numpy() for _, pack in packs for own in pack]
