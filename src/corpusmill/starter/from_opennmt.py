"""A starter recipe for an OpenNMT-py 2.x or 3.x training config."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from corpusmill.recipe import parse_recipe
from corpusmill.starter.opennmt_config import Config
from corpusmill.starter.opennmt_training import model_sections, vocab_section
from corpusmill.starter.writing import comment, document, name_from, path_from, section
from corpusmill.transforms.base import REGISTRY
from corpusmill.utils.errors import InputError

_Scalar = bool | int | float | str
_OPTION: Any = _Scalar | list[_Scalar] | dict[str, _Scalar]
_GENERIC_NAME = re.compile(r"(model|run|checkpoint|ckpt|out|output|save)s?|\W*", re.IGNORECASE)
_REASONS = {
    r"(src|tgt)(_feats)?_vocab|n_sample": "Each run builds the vocabulary from all rows",
    r"save_.*|overwrite|keep_checkpoint|log_file.*|tensorboard.*|report_every|valid_steps": (
        "The store and MLflow keep files, checkpoints and curves"
    ),
    r"gpu_ranks|world_size|num_(workers|threads)|(queue|bucket)_size.*|pool_factor|model_dtype": (
        "These are chosen to suit the machine"
    ),
    r"train_from": "OpenNMT-py's checkpoints cannot be loaded",
    r"response_patterns": "Prompts and responses are given as `source` and `target`",
    r"src_feats_defaults": "Every word needs its features, so write the defaults into the files",
    r"(en|de)coder_type|rnn_type": "Only Transformers are built",
}
_PROMPT_MASK = "insert_mask_before_placeholder"


def recipe_for_config(file: Path, folder: Path) -> str:
    return _Conversion(Config.load(file), folder).text()


class _Conversion:
    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._corpora = {
            str(name): Config(config.file, values, f"data.{name}.")
            for name, values in (config.take("data", dict) or {}).items()
        }
        self._task = "causal-lm" if config.take("model_task", str) == "lm" else "seq2seq"
        self._unknown_transforms: dict[str, None] = {}
        self._missing_files: dict[str, None] = {}
        self._masks_prompts = False

    def text(self) -> str:
        config = self._config
        saved_as = Path(config.take("save_model", str) or "")
        specific = [part for part in saved_as.parts if not _GENERIC_NAME.fullmatch(part)]
        name = name_from(specific[-1] if specific else config.file.stem)
        head: dict[str, Any] = {"name": name, "task": self._task}
        if (seed := config.take("seed", int)) is not None and seed >= 0:
            head["seed"] = seed
        data, shared = self._data()
        holdout = section({"holdout": {"valid": 0}}, "One `valid` set serves all corpora.")
        sections = [
            section(head, f"Converted from the OpenNMT-py config {config.file.name}."),
            section(
                {"data": data},
                "Paths are relative to this recipe. Test rows are held out from each corpus that "
                "names no `test` files.",
            ),
            holdout if "valid" in self._corpora and len(data) > 1 else "",
            section({"transforms": shared}, "For every corpus, in this order.") if shared else "",
            vocab_section(config),
            section(
                {"tokenizer": {"mode": "replace", "type": "word"}, "checks": {"max_unknown": None}},
                "As in OpenNMT-py, the vocabulary has whole tokens, and unknown ones are allowed. "
                "Without a subword transform, `type: unigram` learns subwords instead.",
            ),
            *model_sections(config, self._task),
        ]
        problems = [*self._problems(head | {"data": data, "transforms": shared}), *self._by_hand()]
        return document([comment(*problems), *sections, comment(*self._not_carried_over())])

    def _data(self) -> tuple[dict[str, dict[str, Any]], list[Any]]:
        data: dict[str, dict[str, Any]] = {}
        lists = {name: self._transforms(corpus) for name, corpus in self._corpora.items()}
        trained = [name for name in self._corpora if name != "valid"]
        for name in trained:
            data[name] = {"train": self._files(self._corpora[name])}
            weight = self._corpora[name].take("weight", int) or 1
            # OpenNMT-py mixes unweighted corpora one to one, whatever their sizes.
            if len(trained) > 1:
                data[name]["weight"] = weight
        if valid := self._corpora.get("valid"):
            alike = next((name for name in trained if lists[name] == lists["valid"]), "valid")
            data.setdefault(alike, {})["valid"] = self._files(valid)
        # OpenNMT-py's other two levels skip an empty row, which is the default here.
        if self._config.take("skip_empty_level", str) == "error":
            for corpus in data.values():
                corpus["empty"] = "error"
        first, *others = lists.values()
        if all(other == first for other in others):
            return data, first
        # In OpenNMT-py a corpus's own list replaces the global one; here both would run.
        for name, corpus in data.items():
            if lists[name]:
                corpus["transforms"] = lists[name]
        return data, []

    def _files(self, corpus: Config) -> dict[str, Any]:
        source = self._path(corpus.take("path_src", str) or corpus.take("path_txt", str) or "")
        if self._task == "causal-lm":
            return {"text": source}
        files: dict[str, Any] = {"source": source}
        if target := corpus.take("path_tgt", str):
            files["target"] = self._path(target)
        if features := corpus.take("src_feats", dict[str, str]):
            files["features"] = [self._path(path) for path in features.values()]
        # Features inside the source file are detected, so their number is not needed.
        self._config.take("n_src_feats", int)
        return files

    def _path(self, written: str) -> str:
        file = self._config.locate(written)
        path = path_from(self._folder, file)
        if not file.is_file():
            self._missing_files[path] = None
        return path

    def _transforms(self, corpus: Config) -> list[Any]:
        owner = corpus if "transforms" in corpus.values else self._config
        if isinstance(written := owner.values.get("transforms"), str):
            owner.take("transforms", str)
            names = re.findall(r"\w+", written)
        else:
            names = owner.take("transforms", list[str]) or []
        if _PROMPT_MASK in names:
            self._masks_prompts = True
            names = [name for name in names if name != _PROMPT_MASK]
        known = REGISTRY.names()
        self._unknown_transforms |= dict.fromkeys(name for name in names if name not in known)
        return [self._transform(name, corpus) for name in names if name in known]

    def _transform(self, name: str, corpus: Config) -> str | dict[str, Any]:
        """Our transforms use OpenNMT-py's option names, so each option is looked up as it is."""
        options: dict[str, Any] = {}
        for option in REGISTRY.find(name).model_fields:
            owner = corpus if option in corpus.values else self._config
            value = owner.take(option, _OPTION)
            if value in (None, ""):
                continue
            is_file = option.endswith(("subword_model", "subword_vocab", "_path"))
            options[option] = self._path(str(value)) if is_file else value
        if name == "terminology":
            # OpenNMT-py annotates only rows with a target, so its termbases are made for training.
            options.setdefault("annotate_inputs", False)
        if name == "bart" and options.get("mask_length", "subword") != "subword":
            # This is OpenNMT-py's default. Ours would give the model another task.
            options.setdefault("replace_length", -1)
        return {name: options} if options else name

    def _problems(self, recipe: dict[str, Any]) -> Iterator[str]:
        if self._missing_files:
            yield "TO DO: these files were not found. Correct their paths below."
            yield from (f"- {path}" for path in self._missing_files)
            return
        try:
            parse_recipe(recipe, self._folder)
        except InputError as error:
            yield "TO DO: some settings are not valid here."
            yield from (f"- {line.strip()}" for line in str(error).splitlines()[1:])

    def _by_hand(self) -> Iterator[str]:
        """Settings without which the recipe would run, and train another model than the config."""
        # The transform only marks where a prompt ends. Without this key, the loss is as usual.
        if self._config.take("zero_out_prompt_loss", bool) and self._masks_prompts:
            yield (
                f"TO DO: the config learns only the responses ({_PROMPT_MASK}), and this recipe "
                "would learn the prompts too. Split each line after its response pattern, and "
                "name the two files as `source` and `target` in place of `text`."
            )
        if self._config.take("gpt2_pretok", bool):
            yield (
                "TO DO: onmt_tokenize has no gpt2_pretok here, so its BPE codes would not fit the "
                "text. To finetune the model that they are from, name it as `model`, and remove "
                "onmt_tokenize, `vocab` and `tokenizer`: its own tokenizer splits the text."
            )

    def _not_carried_over(self) -> Iterator[str]:
        by_reason = defaultdict(list)
        for config in (self._config, *self._corpora.values()):
            for key in config.left_over():
                by_reason[_reason(key) or "No equivalent, or not in use"].append(key)
        for name in self._unknown_transforms:
            by_reason["Transforms that corpusmill lacks"].append(name)
        if by_reason:
            yield "Not carried over:"
        elif not any(self._by_hand()):
            yield "Every key of the config was carried over."
        yield from (f"- {reason}: {', '.join(keys)}" for reason, keys in by_reason.items())


def _reason(key: str) -> str | None:
    return next((why for keys, why in _REASONS.items() if re.fullmatch(keys, key)), None)
