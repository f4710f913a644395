"""Names for the types of transformers, as strings, so that annotations need not import it."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import transformers

Model: TypeAlias = "transformers.PreTrainedModel"
"""A peft wrapper, or ELECTRA's pair of models, may take the place of one."""
Config: TypeAlias = "transformers.PreTrainedConfig"
Tokenizer: TypeAlias = "transformers.PreTrainedTokenizerBase"
