"""What is streamed is the start of the answer, with any template and any tokens."""

import random
import string

import pytest
import transformers
from serving.chat_models import TEMPLATE, user

from corpusmill.inference.partial_answer import PartialAnswer
from corpusmill.tokenizer.chat import Chat
from corpusmill.tokenizer.tokenized import token_ids

CALL = '<tool_call>\n{"name": "a", "arguments": {}}\n</tool_call>'
PARTS = ["ab", " ", "\n", ",", "🙂", "é", "<think>", "</think>", "<say>", "</say>", "<tool", CALL]
TEMPLATES = {
    "plain": TEMPLATE,
    "wrapping": TEMPLATE.replace(
        "m.content", "('<say>' ~ m.content ~ '</say>' if m.role == 'assistant' else m.content)"
    ),
    "reasoning": TEMPLATE.replace("assistant\\n'", "assistant\\n<think>\\n'"),
}


def byte_level():
    return transformers.GPT2Tokenizer().train_new_from_iterator(["ab"], 260, show_progress=False)


def byte_fallback():
    tokens = ["<unk>", "<s>", "</s>", "▁", *string.ascii_letters, *string.punctuation]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    return transformers.LlamaTokenizer(vocab={t: n for n, t in enumerate(tokens)}, merges=[])


@pytest.mark.parametrize("make_tokenizer", [byte_level, byte_fallback])
@pytest.mark.parametrize("template", TEMPLATES)
def test_settled_text_starts_every_answer_that_can_follow(make_tokenizer, template):
    tokenizer, draw = make_tokenizer(), random.Random(0)
    tokenizer.add_tokens(["<|s|>", "<|e|>"], special_tokens=True)
    tokenizer.chat_template = TEMPLATES[template]
    chat = Chat(tokenizer)
    prompt, streamed = chat.prompt([user("a")]), 0
    partial = PartialAnswer(tokenizer, chat, prompt, with_calls=True)
    texts = ["".join(draw.choices(PARTS, k=4)) for _ in range(25)]
    texts += ["<think>\n</think>ab", "<say>ab</say>", "ab🙂🙂", f",{CALL}", "ab</think>ab"]
    for ids in token_ids(tokenizer, texts):
        sent = ""
        for end in range(1, len(ids) + 1):
            sent = max(sent, partial.settled(ids[:end]), key=len)
            assert chat.reply_in(prompt, ids[:end], with_calls=True).content.startswith(sent)
        streamed += bool(sent)
    assert streamed >= 5
