"""Types for models and their inputs. Importing this module does not import torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from corpusmill.config.languages import Languages
from corpusmill.models import hf

if TYPE_CHECKING:
    import torch

Tensor: TypeAlias = "torch.Tensor"
Tensors: TypeAlias = "dict[str, torch.Tensor]"
Module: TypeAlias = "torch.nn.Module"


class ModelSpec(NamedTuple):
    """How to load one transformers model. Nearly every task trains exactly one."""

    class_name: str
    peft_task: str | None
    options: Mapping[str, Any]
    """Overrides for its configuration, such as the size of its head."""

    @property
    def auto_class(self) -> Any:
        import transformers

        return getattr(transformers, self.class_name)


class ModelBundle(NamedTuple):
    """A loaded model, with what is needed to run it on one corpus's text."""

    model: hf.Model
    tokenizer: hf.Tokenizer
    languages: Languages | None
    max_length: int
