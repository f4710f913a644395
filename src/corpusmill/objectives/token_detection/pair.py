"""ELECTRA's two models as one module."""

import torch

from corpusmill.models import hf
from corpusmill.models.projection import logits_at


class DetectionPair(torch.nn.Module):
    def __init__(self, generator: hf.Model, discriminator: hf.Model) -> None:
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        # The embeddings are tied by parameter name, which also covers LoRA's new-token rows.
        embeddings = discriminator.get_input_embeddings()
        for name, weights in generator.get_input_embeddings().named_parameters():
            holder, _, attribute = name.rpartition(".")
            setattr(embeddings.get_submodule(holder), attribute, weights)

    def detect(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """For each token, the logit that it was replaced."""
        output = self.discriminator(input_ids=input_ids, attention_mask=attention_mask)
        logits: torch.Tensor = output.logits
        return logits.reshape(input_ids.shape).float()

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        positions: torch.Tensor,
        targets: torch.Tensor,
        draws: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The generator's logits, the discriminator's, and which tokens the samples changed.

        `draws` are uniform numbers that pick the samples, so that equal batches give equal losses.
        One of 0.5 or more picks a token of the same row instead. A generator as large as the
        discriminator is too hard to catch for a small corpus to teach much by its samples alone.
        """
        from_row, draws = draws >= 0.5, 2 * draws % 1
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        logits = logits_at(self.generator, positions, **inputs).float()
        cumulative = logits.detach().softmax(-1).cumsum(-1)
        samples = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:]).squeeze(1)
        samples = samples.clamp(max=cumulative.shape[1] - 1)
        # MPS has no `put`.
        original = input_ids.flatten().scatter(0, positions, targets).view_as(input_ids)
        rows = positions // input_ids.shape[1]
        places = (draws * attention_mask.sum(1)[rows]).long().clamp(max=input_ids.shape[1] - 1)
        samples = torch.where(from_row, original[rows, places], samples)
        filled = input_ids.flatten().scatter(0, positions, samples).view_as(input_ids)
        replaced = filled != original
        return logits, self.detect(filled, attention_mask), replaced
