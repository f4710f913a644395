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
from corpusmill.models.runtimes import PROMPT_MASK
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
    """Only the transformer trains. Dense layers keep the weights in the model's folder."""

    def __init__(
        self, model: hf.Model, tokenizer: hf.Tokenizer, conventions: EmbeddingConfig
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.conventions = conventions
        self.max_length = length_limit(tokenizer, model.config, conventions.max_length)
        folder = Path(model.config.name_or_path or "")
        layers = (
            _dense(each, folder) if isinstance(each, Dense) else _Normalize()
            for each in conventions.layers
        )
        self.layers = nn.Sequential(*layers).requires_grad_(False).to(model.device)

    @property
    def config(self) -> hf.Config:
        return self.model.config

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def base_model(self) -> nn.Module:
        return self.model.base_model

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        """The encoder in `folder`, ready for inference."""
        conventions = EmbeddingConfig.read(folder)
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
        return cls(model, tokenizer, conventions).to(device).eval()

    def forward(self, **inputs: Tensor) -> Tensor:
        """The float32 vectors of a padded batch, which may have a `PROMPT_MASK`."""
        mask = inputs["attention_mask"]
        if PROMPT_MASK in inputs:
            mask = mask * (1 - inputs.pop(PROMPT_MASK))
        hidden = self.model(**inputs).last_hidden_state.float()
        pooled = torch.cat([pool(hidden, mask, mode) for mode in self.conventions.pooling], dim=-1)
        return cast(Tensor, self.layers(pooled)[:, : self.conventions.dimensions].float())


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _dense(layer: Dense, folder: Path) -> nn.Module:
    saved = load_state_dict(str(layer.weights_in(folder)))
    weights = {name.removeprefix("linear."): tensor for name, tensor in saved.items()}
    outputs, inputs = weights["weight"].shape
    # Initial weights would be drawn from the generator that a LoRA adapter's come from.
    linear = nn.utils.skip_init(nn.Linear, inputs, outputs, bias="bias" in weights)
    linear.load_state_dict(weights)
    return nn.Sequential(linear, getattr(nn, layer.activation)())
