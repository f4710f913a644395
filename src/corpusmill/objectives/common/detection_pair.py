"""ELECTRA's two models as one module."""

from typing import Any

import torch

from corpusmill.objectives.common.projection import logits_at


class DetectionPair(torch.nn.Module):
    def __init__(self, generator: Any, discriminator: Any) -> None:
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        # By name, which also covers the rows of new tokens that LoRA trains apart.
        theirs = discriminator.get_input_embeddings()
        for name, weights in generator.get_input_embeddings().named_parameters():
            holder, _, attribute = name.rpartition(".")
            setattr(theirs.get_submodule(holder), attribute, weights)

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
        """
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        guesses = logits_at(self.generator, positions, **inputs).float()
        shares = guesses.detach().softmax(-1).cumsum(-1)
        samples = torch.searchsorted(shares, draws[:, None] * shares[:, -1:]).squeeze(1)
        samples = samples.clamp(max=shares.shape[1] - 1)
        filled = input_ids.put(positions, samples)
        replaced = filled != input_ids.put(positions, targets)
        return guesses, self.detect(filled, attention_mask), replaced
