"""Chat templates with the habits of well-known models, and a small tokenizer for them."""

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

END = "<|end|>"
OPEN = "{{ '<|turn|>assistant\n' if add_generation_prompt }}"
EACH = "{% for m in messages %}<|turn|>{{ m.role }}\n"
ANSWER_ONLY = "{{ m.content.split('</think>')[-1] | trim }}"
TEMPLATES = {
    "none": None,
    "ordinary": EACH + "{{ m.content }}<|end|>\n{% endfor %}" + OPEN,
    # As Mistral-Nemo's: the system message is shown only if the last turn is the user's.
    "moves system": (
        "{% for m in messages %}{% if m.role == 'user' %}<|turn|>"
        "{{ messages[0].content ~ '\n\n' if loop.last and messages[0].role == 'system' }}"
        "{{ m.content }}<|turn|>{% elif m.role == 'assistant' %}{{ m.content }}<|end|>{% endif %}"
        "{% endfor %}"
    ),
    # As DeepSeek-R1's: reasoning is stripped from every turn, and the prompt opens it.
    "opens reasoning": (
        EACH + ANSWER_ONLY + "<|end|>{% endfor %}"
        "{{ '<|turn|>assistant\n<think>\n' if add_generation_prompt }}"
    ),
    # As Qwen3's: only the last answer keeps its reasoning, and gets empty tags if it has none.
    "empty tags": (
        EACH + "{% if loop.last and m.role == 'assistant' %}"
        "{{ '<think>\n\n</think>\n\n' if '</think>' not in m.content }}{{ m.content }}"
        "{% else %}" + ANSWER_ONLY + "{% endif %}<|end|>\n{% endfor %}" + OPEN
    ),
    # As Llama 3.2's.
    "dated": (
        "Today: {{ strftime_now('%d %b %Y') if strftime_now is defined else 'unknown' }}\n"
        + (EACH + "{{ m.content | trim }}<|end|>{% endfor %}" + OPEN)
    ),
    # The prompt's last character would merge with the response's first.
    "ends in a space": (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
        "{{ 'assistant: ' if add_generation_prompt }}"
    ),
    "wraps answers": (
        EACH + "{{ '[final]' ~ m.content ~ '[done]' if m.role == 'assistant' else m.content }}"
        "<|end|>{% endfor %}" + OPEN
    ),
}
_TOOLS = "{% if tools is not none %}<|turn|>tools {{ tools | tojson }}{% endif %}"
_END = "<|end|>{% endfor %}" + OPEN


def _with_calls(calls, content="{{ m.content }}"):
    return (
        _TOOLS
        + EACH
        + "{% if m.tool_calls %}"
        + calls
        + "{% else %}"
        + content
        + "{% endif %}"
        + _END
    )


NATIVE = {
    # As Qwen3's.
    "tags": _with_calls(
        "{{ '<think>\n\n</think>\n\n' if loop.last }}{{ m.content }}"
        "{% for c in m.tool_calls %}{{ '\n' if m.content or not loop.first }}"
        "<tool_call>\n{{ c.function | tojson }}{{ '\n' }}</tool_call>{% endfor %}",
        "{{ '<think>\n\n</think>\n\n' if loop.last and m.role == 'assistant' }}{{ m.content }}",
    ),
    # As Llama 3's: bare JSON with `parameters`, and no content beside it.
    "bare": _with_calls(
        "{% for c in m.tool_calls %}{{ '; ' if not loop.first }}"
        '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}'
        "{% endfor %}"
    ),
    # As Mistral's: a list, and ids of nine characters.
    "list": _with_calls(
        "[TOOL_CALLS][{% for c in m.tool_calls %}{{ ', ' if not loop.first }}"
        "{{ raise_exception('ids') if c.id | length != 9 }}"
        '{{ (c.function | tojson)[:-1] }}, "id": "{{ c.id }}"}{% endfor %}]',
        "{{ raise_exception('ids') if m.role == 'tool' and m.tool_call_id | length != 9 }}"
        "{{ m.content }}",
    ),
}
ADAPTED = {
    **TEMPLATES,
    # As Gemma 2's.
    "no system": (
        "{% for m in messages %}"
        "{{ raise_exception('alternate') if m.role != ['user', 'assistant'][loop.index0 % 2] }}"
        "{% endfor %}" + EACH + "{{ m.content }}" + _END
    ),
    "drops calls": _TOOLS + EACH + "{{ m.content }}" + _END,
    "drops tools": NATIVE["bare"].removeprefix(_TOOLS),
    # As Qwen3-Coder's, whose values have no types.
    "xml": _with_calls(
        "{% for c in m.tool_calls %}<function={{ c.function.name }}>"
        "{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>{{ v }}</parameter>"
        "{% endfor %}</function>{% endfor %}"
    ),
}
WORDS = ["dog", "cat", "plum", "saw", "here", "old", "big"]
REASONED = "<think>\nold dog\n</think>\n\nbig cat"


def tokenizer_with(template, pieces="bytes"):
    """Byte-level as GPT-2's, or with SentencePiece's space before the first word."""
    backend = Tokenizer(models.BPE())
    if pieces == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
    text = " ".join([*WORDS, "user", "assistant\n\n", "system", "User:\n", "Assistant:\n\n"])
    alphabet = [*pre_tokenizers.ByteLevel.alphabet(), "\n"]
    backend.train_from_iterator(
        [text, "\n".join(WORDS), "\n\n"],
        trainers.BpeTrainer(
            special_tokens=[END, "<|turn|>"], initial_alphabet=alphabet, show_progress=False
        ),
    )
    backend.add_tokens(["<think>", "</think>"])
    return transformers.TokenizersBackend(
        tokenizer_object=backend,
        eos_token=END,
        pad_token=END,
        chat_template=(NATIVE | ADAPTED)[template],
    )
