"""A transformer with the pooling and the layers of its `EmbeddingConfig`, as one torch module."""

from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding
from transformers.modeling_utils import load_state_dict

from corpusmill.models import hf, pretrained
from corpusmill.models.dtypes import StoredWeights, frozen_options
from corpusmill.models.embedding_config import Dense, EmbeddingConfig
from corpusmill.models.quiet import without_loading_reports
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.utils.errors import InputError


def pool(hidden: Tensor, mask: Tensor, mode: str) -> Tensor:
    """One vector for each row of `hidden`, from the tokens where `mask` is 1. Differentiable.

    Rows are padded on the right.
    """
    rows = torch.arange(len(hidden), device=hidden.device)
    positions = torch.arange(1, mask.shape[1] + 1, device=hidden.device)
    if mode == "cls":
        return hidden[rows, mask.argmax(1)]
    if mode == "lasttoken":
        return hidden[rows, (mask * positions).argmax(1)]
    if mode == "max":
        return hidden.masked_fill(mask.unsqueeze(-1) == 0, torch.finfo(hidden.dtype).min).amax(1)
    weights = (mask * positions if mode == "weightedmean" else mask).unsqueeze(-1).to(hidden.dtype)
    total = weights.sum(1).clamp(min=1)
    return (hidden * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class SentenceEncoder(nn.Module):
    def __init__(self, model: hf.Model, tokenizer: hf.Tokenizer, config: EmbeddingConfig) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.config = config
        self.max_length = length_limit(tokenizer, model.config, config.max_length)
        self.layers = nn.Sequential(
            *(_dense(each) if isinstance(each, Dense) else _Normalize() for each in config.layers)
        )

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        """The encoder in `folder`, ready for inference."""
        config = EmbeddingConfig.read(folder)
        if not StoredWeights.in_folder(folder).size:
            raise InputError("It has no weights. Copy the whole model again.")
        with without_loading_reports():
            tokenizer = pretrained.load_tokenizer(folder)
            # Without its files, transformers builds a tokenizer to which every word is unknown.
            if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise InputError("It has no tokenizer files. Copy the whole model again.")
            # This class loads T5 without its decoder, which Sentence-T5 does not have.
            is_listed = type(pretrained.config_of(folder)) in MODEL_FOR_TEXT_ENCODING_MAPPING
            auto_class = AutoModelForTextEncoding if is_listed else AutoModel
            options = frozen_options(folder, device)
            model, missing = pretrained.load_pretrained(folder, auto_class, **options)
        if lacking := [name for name in missing if not name.startswith(("pooler.", "decoder."))]:
            raise InputError(f"Its weights lack {min(lacking)}. Copy the whole model again.")
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return cls(model, tokenizer, config).to(device).eval()

    def forward(self, inputs: dict[str, Tensor], prompt_tokens: int = 0) -> Tensor:
        """The float32 vectors of a padded batch, whose rows start with `prompt_tokens` tokens."""
        hidden = self.model(**inputs).last_hidden_state.float()
        mask = inputs["attention_mask"]
        if not self.config.include_prompt:
            mask = mask.clone()
            mask[:, :prompt_tokens] = 0
        pooled = torch.cat([pool(hidden, mask, mode) for mode in self.config.pooling], dim=-1)
        return cast(Tensor, self.layers(pooled)[:, : self.config.dimensions])


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _dense(layer: Dense) -> nn.Module:
    files = [layer.folder / "model.safetensors", layer.folder / "pytorch_model.bin"]
    file = next((each for each in files if each.is_file()), None)
    if file is None:
        raise InputError(f"{layer.folder} has no weights. Copy the whole model again.")
    saved = load_state_dict(str(file))
    weights = {name.removeprefix("linear."): tensor for name, tensor in saved.items()}
    outputs, inputs = weights["weight"].shape
    linear = nn.Linear(inputs, outputs, bias="bias" in weights)
    linear.load_state_dict(weights)
    return nn.Sequential(linear, getattr(nn, layer.activation)())
