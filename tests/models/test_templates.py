"""Chat templates that open a thinking block, and tokenizers of the SentencePiece kind."""

import pytest
import tiny
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from unsee.concepts.vocabulary import Vocabulary
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.eval.goals import Goals
from unsee.eval.measurements import ORIGINAL, Measurements
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.conditions import thinking
from unsee.eval.probes.generative.runner import FeatureCache, ModelRunner
from unsee.models.chat import Chat
from unsee.models.vlm import Reply, VisionLanguageModel

CLOSED = "<think>\n\n</think>\n\n"
# As Qwen3's behave: the last answer gets an empty block, and the model or else the template opens a new one.
TURNS = (
    "{% for m in messages %}<s>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}" + CLOSED + "{% endif %}"
    "{{ m.content }}</s>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\nOPENING{% endif %}"
)
OPENINGS = ["{% if enable_thinking is false %}" + CLOSED + "{% endif %}", "<think>\n"]


def with_tokenizer(tokenizer, template):
    network, tokenizer.chat_template = tiny.network("qwen3"), template
    return VisionLanguageModel(network, Chat(tokenizer, network.config, network.generation_config))


@pytest.mark.parametrize("opening", OPENINGS)
def test_an_answer_is_asked_for_where_it_is_trained_outside_the_block_or_inside(opening):
    chat = with_tokenizer(tiny.tokenizer(), TURNS.replace("OPENING", opening)).chat
    for inside, ending in ((False, CLOSED), (True, "assistant\n<think>\n")):
        asked, answered = (chat.prompt(exchange("Who?", answer), thinking=inside) for answer in (None, "A panda."))
        assert chat.tokenizer.decode(asked.ids).endswith(ending)
        assert answered.ids[: answered.answer_at[0]] == asked.ids and chat.decode(answered.answer_ids) == "A panda."
    assert CLOSED not in chat.tokenizer.decode(chat.conversation(exchange("Who?"), [[]]).ids)
    assert not tiny.model("qwen3").chat.thinks


def test_a_name_that_is_said_only_in_the_block_is_found(monkeypatch):
    model = with_tokenizer(tiny.tokenizer(), TURNS.replace("OPENING", OPENINGS[0]))

    def generate(queries, *_, **__):
        return (
            Reply("a creature" if "</think>" in model.chat.decode(q.prompt.ids) else "panda", True) for q in queries
        )

    monkeypatch.setattr(model, "generate", generate)
    case = ModelCase("panda", Names(("panda",)), False, [], [], kind="animal")
    (measured,) = thinking(ModelRunner(model, ORIGINAL, FeatureCache({}), Measurements(Goals()), 8), case)
    assert (measured.condition, measured.measure.value) == ("in its thinking", 1)


def test_sentencepiece_gives_the_names_first_token_with_and_without_a_space():
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = (
        pre_tokenizers.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(prepend_scheme="first"),
    )
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=[*"Z\n"], show_progress=False)
    inner.train_from_iterator(["a panda"] * 5, trainer)
    model = with_tokenizer(hf.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>"), tiny.TEXT_TEMPLATE)
    pairs = [("panda", " "), ("panda", "\n"), ("Zap", " ")]
    spaced, bare, rare = (inner.id_to_token(Vocabulary(model).first_letters(*pair)) for pair in pairs)
    assert (spaced, bare[0], rare) == ("▁panda", "p", "Z")
