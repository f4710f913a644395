"""A program that runs an export with plain transformers, and answers as corpusmill does."""

import json
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from corpusmill.api.hub_card.search_snippet import SEARCH_PROGRAMS, search_snippet
from corpusmill.api.hub_card.snippet_tools import calls_tools, tool_definitions
from corpusmill.api.hub_card.snippet_transforms import lines_for_input, lines_for_output
from corpusmill.inference.example_input import example_input
from corpusmill.inference.export_config import CorpusConfig, ExportConfig
from corpusmill.models.generation_settings import settings_of
from corpusmill.models.own_code import exported_with_code
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives.question_answering.no_answer import MARGIN
from corpusmill.objectives.text_classification.answers import (
    CONFIDENCE_TEMPERATURE,
    DEFAULT_THRESHOLD,
)
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.objectives.token_classification.decoding import Decoding, marks_ends
from corpusmill.objectives.token_detection.calibration import WordCalibration
from corpusmill.recipe.model_files import CONFIG_FILE
from corpusmill.tokenizer.encoding import code_id, generation_options

_DEFAULT_NEW_TOKENS = 256

_PROGRAM = """\
{imports}

folder = "."  # This folder, or its name on the Hub.
tokenizer = AutoTokenizer.from_pretrained(folder{trust})
model = {auto_class}.from_pretrained(folder, dtype="float32"{trust})
{settings}

@torch.no_grad()
def predict({roles}):
{body}


print(predict({example}))"""

_TAGS = """\
def may_follow(before, tag):
    {rule}

inputs = tokenizer(" ".join(tokens), return_tensors="pt")
by_token = model(input_ids=inputs.input_ids).logits[0].log_softmax(-1).tolist()
paths, start = {{"O": (0.0, [])}}, 0  # The best score and tags so far, by their last tag.
for word in tokens:  # A word has the tag of its first token.
    covering = (inputs.char_to_token(start + n) for n in range(len(word)))
    first = next((position for position in covering if position is not None), None)
    start += len(word) + 1
    if first is None:
        paths = {{last: (total, [*tags, "O"]) for last, (total, tags) in paths.items()}}
        continue
    longer = {{}}
    for number, tag in model.config.id2label.items():
        if allowed := [path for last, path in paths.items() if may_follow(last, tag)]:
            total, tags = max(allowed)
            penalty = {penalty!r} if tag == "O" else 0
            longer[tag] = total + by_token[first][number] - penalty, [*tags, tag]
    paths = longer
return {{"tags": max(path for last, path in paths.items() if may_follow(last, "O"))[1]}}"""

_VALID_SEQUENCES = """\
if tag[0] in "IEL":
        return before[0] in "BI" and before[1:] == tag[1:]
    return {may_start}"""

_ANSWER_SPAN = """\
inputs = tokenizer(question, context, return_tensors="pt")
output, config = model(**inputs), model.config
starts = output.start_logits[0].log_softmax(-1).tolist()
ends = output.end_logits[0].log_softmax(-1).tolist()
inside = [n for n, side in enumerate(inputs.sequence_ids()) if side == 1]
spans = [(a, b) for a in inside for b in inside if 0 <= b - a < config.max_answer_tokens]
first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
null = int((inputs.input_ids[0] == (tokenizer.cls_token_id or 0)).int().argmax())
score, no_answer = math.exp(starts[first] + ends[last]), math.exp(starts[null] + ends[null])
{abstains}
    return {{"prediction": "", "score": no_answer}}
start, end = inputs.token_to_chars(first).start, inputs.token_to_chars(last).end
return {{"prediction": context[start:end].strip(), "score": score}}"""

_NO_ANSWER_IS_LIKELIER = """\
least = getattr(config, "min_no_answer_score", 0)
if config.answer_may_be_empty and no_answer > max(score, least):"""

_MARGIN_IS_TOO_SMALL = """\
margin = starts[first] + ends[last] - starts[null] - ends[null]
if config.answer_may_be_empty and margin < {threshold!r}:"""

_FILLED_MASKS = """\
parts = re.split(r"(?i)\\[MASK\\]", text)
masked = tokenizer.mask_token.join(part.rstrip() for part in parts)
ids = tokenizer(masked, return_tensors="pt").input_ids
logits = model(input_ids=ids).logits[ids == tokenizer.mask_token_id][:, : len(tokenizer)]
logits[:, tokenizer.all_special_ids] = -math.inf
words = [tokenizer.decode([n]).strip().removeprefix("##") for n in logits.argmax(-1).tolist()]
return {"prediction": "".join(part + word for part, word in zip(parts, [*words, ""]))}"""

_REPLACED_WORDS = """\
inputs = tokenizer(text, return_tensors="pt")
by_token = model(input_ids=inputs.input_ids).logits.flatten()
replaced, scores = [], []
for word in re.finditer(r"\\S+", text):  # A word has the highest logit among its tokens.
    at = list({{inputs.char_to_token(n) for n in range(*word.span())}} - {{None}})
    scores.append(float(({scale!r} * by_token[at].max() + {offset!r}).sigmoid()) if at else 0.5)
    if at and scores[-1] > {threshold!r}:
        replaced.append(word[0])
return {{"prediction": replaced, "scores": scores}}"""

_CONTINUATION = """\
start = (tokenizer("").input_ids or [tokenizer.eos_token_id])[:1]
ids = start + tokenizer(text, add_special_tokens=False).input_ids
{generate}
output = decode(generated).removeprefix(decode(ids))"""

_RESPONSE = """\
prompt = tokenizer.apply_chat_template(
    messages{tools}, add_generation_prompt=True, tokenize=False
)
ids = tokenizer(prompt, add_special_tokens=False).input_ids
{generate}
output = decode(generated[len(ids) :])"""

_DECODE = """

def decode(ids):
    ends = model.generation_config.eos_token_id or []
    skipped = {tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, *ends}
    kept = [n for n in ids if n not in skipped]
    return tokenizer.decode(kept, clean_up_tokenization_spaces=False).strip()
"""

_GENERATE = """\
batch = torch.tensor([ids])
generated = model.generate(batch, attention_mask=torch.ones_like(batch){options})[0].tolist()"""


class _Export(NamedTuple):
    folder: Path
    config: ExportConfig
    corpus: CorpusConfig
    roles: list[str]


def snippet(folder: Path, config: ExportConfig, corpus: str) -> str | None:
    """None for a plug-in's task, whose way of answering only its own code knows."""
    if config.task in SEARCH_PROGRAMS:
        return search_snippet(folder, config, corpus)
    if config.task not in _BY_TASK:
        return None
    auto_class, write_body = _BY_TASK[config.task]
    model_type = _read_json(folder / CONFIG_FILE).get("model_type")
    if config.task == "token-detection" and model_type == "electra":
        auto_class = "AutoModelForPreTraining"
    example = example_input(config)
    export = _Export(folder, config, config.corpora[corpus], list(example))
    lines = [*lines_for_input(export.corpus.transforms, export.roles), write_body(export)]
    classes, settings = [auto_class, "AutoTokenizer"], ""
    parameters, modules = list(example), set()
    if config.task in ("seq2seq", "causal-lm", "preference"):
        undoing = lines_for_output(export.corpus.transforms)
        classes.append("GenerationConfig")
        settings = _generation_config(export) + _DECODE
        if calls_tools(config) and export.roles != ["text"]:
            settings += tool_definitions(folder, config)
            parameters.append("tools=TOOLS")
            modules = {"json", "re"}
            lines.append("answer = with_calls(output)")
            if undoing:
                lines += [
                    'output = answer["prediction"]',
                    *undoing,
                    'answer["prediction"] = output',
                ]
            lines.append("return answer")
        else:
            lines += [*undoing, 'return {"prediction": output}']
    body = "\n".join(lines)
    modules |= {name for name in ("math", "re") if re.search(rf"\b{name}\.\w", body)}
    imports = [f"import {name}" for name in (*sorted(modules), "torch")]
    return _PROGRAM.format(
        imports="\n".join([*imports, f"from transformers import {', '.join(classes)}"]),
        trust=", trust_remote_code=True" if exported_with_code(folder) else "",
        auto_class=auto_class,
        settings=settings,
        roles=", ".join(parameters),
        body=textwrap.indent(body, "    "),
        example=", ".join(map(repr, example.values())),
    )


def _classify(export: _Export) -> str:
    kind = export.config.task_config["labels"]["kind"]
    calibration = Calibration.model_validate(export.config.calibration or {})
    lines = [
        f'inputs = tokenizer({", ".join(export.roles)}, truncation=True, return_tensors="pt")',
        "logits = model(**inputs).logits[0].double()",
    ]
    if kind == "regression":
        return "\n".join([*lines, 'return {"prediction": float(logits[0])}'])
    if calibration.temperature != 1:
        lines.append(f"logits = logits / {calibration.temperature!r}  # The temperature.")
    if calibration.offsets:
        lines.append(f"logits = logits + torch.tensor({calibration.offsets!r})")
    if kind == "multi":
        lines += [
            "scores = logits.sigmoid()",
            f"chosen = scores > torch.tensor({calibration.thresholds or DEFAULT_THRESHOLD!r})",
            "ids = [n for n in scores.argsort(descending=True).tolist() if chosen[n]]",
            "labels = [model.config.id2label[n] for n in ids]",
            'answer = {"prediction": labels, "scores": scores[ids].tolist()}',
        ]
        confidence = ["confidence = torch.where(chosen, scores, 1 - scores).log().sum()"]
    else:
        lines += [
            "score, best = logits.softmax(-1).max(-1)",
            'answer = {"prediction": model.config.id2label[int(best)], "score": float(score)}',
        ]
        confidence = [
            f"ranked = (logits / {CONFIDENCE_TEMPERATURE}).sort().values",
            "confidence = ranked[-1] - ranked[:-1].logsumexp(0)",
        ]
    if abstention := calibration.abstention:
        threshold = "math.inf" if abstention.threshold is None else repr(abstention.threshold)
        lines += [*confidence, f'answer["abstain"] = bool(confidence < {threshold})']
    return "\n".join([*lines, "return answer"])


def _tags(export: _Export) -> str:
    decoding, rule = Decoding.model_validate(export.config.calibration or {}), "return True"
    if decoding.valid_sequences_only:
        must_end = marks_ends(export.config.task_config["classes"])
        rule = _VALID_SEQUENCES.format(may_start='before[0] not in "BI"' if must_end else "True")
    return _TAGS.format(rule=rule, penalty=decoding.outside_penalty)


def _answer_span(export: _Export) -> str:
    threshold = (export.config.calibration or {}).get(MARGIN)
    rule = _NO_ANSWER_IS_LIKELIER if threshold is None else _MARGIN_IS_TOO_SMALL
    return _ANSWER_SPAN.format(abstains=rule.format(threshold=threshold))


def _replaced_words(export: _Export) -> str:
    calibration = WordCalibration.model_validate(export.config.calibration or {})
    return _REPLACED_WORDS.format(**calibration.model_dump())


def _translate(export: _Export) -> str:
    encode, options = "ids = tokenizer(source, truncation=True).input_ids", {}
    languages = export.corpus.languages
    # Loading a tokenizer takes seconds, and only one with `src_lang` can have language codes.
    if languages and "src_lang" in _read_json(export.folder / "tokenizer_config.json"):
        tokenizer = load_tokenizer(export.folder)
        if options := generation_options(tokenizer, languages):
            code, end = code_id(tokenizer, languages, "source"), "tokenizer.eos_token_id"
            code_is_first = "forced_bos_token_id" in options
            layout = f"{code}, *ids, {end}" if code_is_first else f"*ids, {end}, {code}"
            encode = (
                "ids = tokenizer(source, add_special_tokens=False).input_ids\n"
                "ids = ids[: tokenizer.model_max_length - 2]\n"
                f"# The numbers are the ids of {languages.source!r} and {languages.target!r}.\n"
                f"ids = [{layout}]"
            )
    arguments = "".join(f", {name}={value}" for name, value in options.items())
    # The decoder's start token comes first, and then the language's code, if that is forced.
    decode = f"output = decode(generated[{2 if 'forced_bos_token_id' in options else 1}:])"
    return "\n".join([encode, _GENERATE.format(options=arguments), decode])


def _continue(export: _Export) -> str:
    generate = (
        "limit = min(model.generation_config.max_new_tokens, tokenizer.model_max_length - len(ids))"
        f"\n{_GENERATE.format(options=', max_new_tokens=limit')}"
    )
    if export.roles == ["text"]:
        return _CONTINUATION.format(generate=generate)
    tools = ", tools=tools or None" if calls_tools(export.config) else ""
    response = _RESPONSE.format(generate=generate, tools=tools)
    if export.roles == ["source"]:
        return f'messages = [{{"role": "user", "content": source}}]\n{response}'
    return response


def _generation_config(export: _Export) -> str:
    """The settings are written out, because an export of the first release has its base's."""
    settings, requested = settings_of(export.folder), export.config.task_config.get("answering", {})
    settings["num_beams"] = requested.get("beams") or settings["num_beams"]
    limit = requested.get("max_new_tokens") or settings.get("max_new_tokens")
    settings["max_new_tokens"] = limit or _DEFAULT_NEW_TOKENS
    if isinstance(end := settings["eos_token_id"], int):
        settings["eos_token_id"] = [end]
    lines = [f"    {name}={value!r},\n" for name, value in settings.items() if value is not None]
    return f"model.generation_config = GenerationConfig(\n{''.join(lines)})\n"


def _read_json(file: Path) -> dict[str, object]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


# The objectives know these classes too, but asking them would import torch.
_BY_TASK: dict[str, tuple[str, Callable[[_Export], str]]] = {
    "text-classification": ("AutoModelForSequenceClassification", _classify),
    "token-classification": ("AutoModelForTokenClassification", _tags),
    "question-answering": ("AutoModelForQuestionAnswering", _answer_span),
    "masked-lm": ("AutoModelForMaskedLM", lambda _: _FILLED_MASKS),
    "token-detection": ("AutoModelForTokenClassification", _replaced_words),
    "seq2seq": ("AutoModelForSeq2SeqLM", _translate),
    "causal-lm": ("AutoModelForCausalLM", _continue),
    "preference": ("AutoModelForCausalLM", _continue),
}
