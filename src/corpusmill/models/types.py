"""Types for models and their inputs. Importing this module does not import torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from corpusmill.config.languages import Languages
from corpusmill.models import hf
from corpusmill.models.runtimes import EncoderRuntime, Runtime, Seq2SeqRuntime

if TYPE_CHECKING:
    import torch

    from corpusmill.models.runtimes.torch_runtime import TorchRuntime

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

    runtime: Runtime
    tokenizer: hf.Tokenizer
    languages: Languages | None
    max_length: int

    @property
    def encoder(self) -> EncoderRuntime:
        """The runtime of an encoder task."""
        return cast(EncoderRuntime, self.runtime)

    @property
    def seq2seq(self) -> Seq2SeqRuntime:
        """The runtime of an encoder-decoder task."""
        return cast(Seq2SeqRuntime, self.runtime)

    @property
    def model(self) -> hf.Model:
        """The torch module, for a task that runs only in torch."""
        return cast("TorchRuntime", self.runtime).model
