"""Loading a transformers model's config, tokenizer and network from its files, with its PEFT adapter if it has one.

A checkpoint gives the logits that its own library gives, or is refused:

- Weights must be safetensors, and none that is used may be left random. An adapter must bring what its base lacks.
- An adapter names its base model. One that attriflow trained is refused on other base weights, which a sample of each
  tensor reveals. Other adapters are checked by the base model's name. A tokenizer, a config.json with classes, an image
  processor or a sentence encoder's pooling that was saved with an adapter is used in place of the base's.
- Quantised layers that pass no true gradient, such as torch's dynamic int8, allow only methods that need none, such as
  occlusion. A file of integer weights whose scales its library would not apply is refused.
- With LongRoPE, as in Phi-3, the length of a batch changes how positions are encoded. Each input gets the encoding that
  it would have alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import transformers

from attriflow.errors import AttriflowError
from attriflow.models.loading import adapters
from attriflow.models.loading.hub import locate
from attriflow.models.loading.pretrained import keep_first_layers, read_config, read_tokenizer, read_weights
from attriflow.models.running.devices import pick_device
from attriflow.models.running.runtime import pick_dtype, quiet_transformers

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


@dataclass
class Checkpoint:
    """The folders of a model and of its optional adapter, from which its config, tokenizer and network are loaded."""

    folder: Path
    name: str
    """The model's Hub id or folder as the user or its adapter names it, for messages."""
    adapter: Path | None = None
    trust_remote_code: bool = False
    given_tokenizer: "PreTrainedTokenizerBase | None" = None
    """A tokenizer that the user passed, which is used in place of the one in the files."""

    @classmethod
    def find(cls, model: str | Path, adapter: str | Path | None, revision: str | None, trust: bool) -> "Checkpoint":
        """Locate a model by its Hub id or folder, downloading it if need be. `trust` is `trust_remote_code`.

        `model` may also be a PEFT adapter, which names its own base model.
        """
        folder = locate(model, revision, with_code=trust)
        return cls.in_folder(folder, str(model), locate(adapter) if adapter else None, trust)

    @classmethod
    def in_folder(cls, folder: Path, name: str, adapter: Path | None, trust: bool) -> "Checkpoint":
        """The checkpoint in a local folder. If the folder holds only an adapter, its base model is located too."""
        if not adapters.is_adapter(folder):
            return cls(folder, name, adapter, trust)
        if adapter and adapter.resolve() != folder.resolve():
            raise AttriflowError(f"'{name}' holds an adapter already. Give its base model, or leave 'adapter' out.")
        if not adapters.is_adapter_alone(folder):
            return cls(folder, name, None, trust)  # Transformers adds the adapter that lies in a model's own folder.
        card = adapters.read_card(folder)
        if not card["base"]:
            raise AttriflowError(f"The adapter {name} names no base model. Give the base, and this as `adapter`.")
        try:
            return cls(locate(card["base"], card["revision"], with_code=trust), card["base"], folder, trust)
        except AttriflowError as error:
            remedy = ""
            if adapters.has_whole_weights(folder):
                remedy = " To use the whole model beside it, move the adapter's files to another folder."
            raise AttriflowError(f"The adapter {name} needs its base model. {error}{remedy}") from None

    def folder_with(self, *files: str) -> Path:
        """The adapter's folder if it was saved with any of these files, and else the base model's."""
        if self.adapter and any((self.adapter / file).exists() for file in files):
            return self.adapter
        return self.folder

    @property
    def card(self) -> adapters.Card:
        """What is known of how the adapter, or else the model, was trained, such as its prompt and labels.

        It comes from `attriflow.json` and an adapter's config, and is empty if there is neither.
        """
        return adapters.read_card(self.adapter) if self.adapter else adapters.read_attriflow_card(self.folder)

    def config(self, layers: int | None) -> "PreTrainedConfig":
        """The model's config, cut to its first `layers` layers, or left whole if that is None.

        If `attriflow.json` gives the number of layers that an adapter was trained on, that number is used, and a
        different `layers` is an error.
        """
        config = read_config(self.folder, self.name, self.trust_remote_code)
        kept_layers = self.card.get("layers", layers)
        if layers is not None and kept_layers != layers:
            raise AttriflowError(f"The adapter {self.adapter} was trained on {kept_layers} layers. Leave 'layers' out.")
        if kept_layers is not None:
            keep_first_layers(config, kept_layers, self.name)
        return config

    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The user's tokenizer, or else the adapter's, or else the base model's.

        The adapter's comes first because it may have added tokens or a chat template.
        """
        if self.given_tokenizer is not None:
            return self.given_tokenizer
        folder = self.folder_with(*_TOKENIZER_FILES)
        return read_tokenizer(folder, self.name if folder == self.folder else str(folder), self.trust_remote_code)

    def network(
        self,
        loader: "type[PreTrainedModel]",
        config: "PreTrainedConfig",
        vocabulary: int | None,
        *,
        has_head: bool,
        device: str | torch.device | None,
        dtype: str | torch.dtype | None,
        is_trained_next: bool = False,
        unused: str | None = None,
    ) -> "PreTrainedModel":
        """Load the weights with the transformers class `loader`, add the adapter, and return the frozen network.

        Missing weights are an error. Only a head that `is_trained_next`, and the submodule named `unused`, may start
        from random weights. `vocabulary` is the size of the tokenizer, or None for a model that reads no text.
        """
        torch_device, torch_dtype = pick_device(device), pick_dtype(dtype)
        network, missing = read_weights(
            loader,
            self.folder,
            self.name,
            config,
            dtype=torch_dtype,
            trust_remote_code=self.trust_remote_code,
            new_head=has_head and (is_trained_next or self.adapter is not None),
        )
        missing = [name for name in missing if unused not in name.split(".")]
        if is_trained_next and has_head:
            missing = [
                name for name in missing if name.startswith(f"{network.base_model_prefix}.") and ".pooler." not in name
            ]
        with torch.inference_mode(False):
            if self.adapter:
                missing = self._not_in_adapter(missing)
                if vocabulary:
                    missing += self._resize_embeddings(network, vocabulary)
            if missing:
                remedy = "Use a fine-tuned model, or fine-tune this one in a study"
                if self.adapter:
                    remedy = f"{self.adapter} lacks them too: train it with that layer in 'modules_to_save'"
                raise AttriflowError(
                    f"'{self.name}' has no trained weights for {missing[0]}, so its predictions would be random. "
                    f"{remedy}."
                )
            if self.adapter:
                network = adapters.attach(network, self.adapter, self.name)
            return network.to(torch_device).eval().requires_grad_(False)

    def _not_in_adapter(self, names: Sequence[str]) -> list[str]:
        stored = adapters.stored_weights(self.adapter) if self.adapter else {}
        return [name for name in names if name not in stored]

    def _resize_embeddings(self, network: "PreTrainedModel", vocabulary: int) -> list[str]:
        """Resize the token embeddings to the size that the adapter was trained with.

        Returns a phrase for an error message, such as "the added tokens in lm_head", for each layer whose new rows the
        adapter has no values for.
        """
        assert self.adapter is not None
        names = {module: name for name, module in network.named_modules()}
        stored = adapters.stored_weights(self.adapter)
        lookup, head = network.get_input_embeddings(), network.get_output_embeddings()
        size = len(lookup.weight)
        lookup_weight = f"{names[lookup]}.weight"
        trained_size = stored[lookup_weight][0] if lookup_weight in stored else max(size, vocabulary)
        if trained_size == size:
            return []
        is_tied = head is None or head.weight is lookup.weight
        resized_layers = [names[lookup]] if is_tied else [names[lookup], names[head]]
        with quiet_transformers():
            network.resize_token_embeddings(trained_size, mean_resizing=False)
        new_rows = set(range(size, trained_size))
        return [
            f"the added tokens in {name}"
            for name in resized_layers
            if f"{name}.weight" not in stored
            and not new_rows <= adapters.trained_tokens(self.adapter, name, is_lookup=name == names[lookup])
        ]


def is_decoder(config: "PreTrainedConfig", architectures: Sequence[str] | None = None) -> bool:
    """Whether the checkpoint predicts the next token, and has no head for classes."""
    names = config.architectures if architectures is None else architectures
    if names and not all(name.endswith("Model") and "LMHead" not in name for name in names):
        return any(name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in names)
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not masked


def require_one_stack(config: "PreTrainedConfig", name: str) -> None:
    """Raise an error if the model is an encoder-decoder, such as T5. Only a decoder-only model can classify by
    answering a prompt."""
    if config.is_encoder_decoder:
        raise AttriflowError(
            f"'{name}' is an encoder-decoder without a classification head. To explain a label that it writes, "
            "load it as a language model, and give one label as the response and another as the foil."
        )


def causal_loader(config: "PreTrainedConfig") -> "type[PreTrainedModel]":
    """The transformers auto class that loads this config's model for generating text."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
