"""A drafter's config as GGUF metadata, and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.metadata import Value, ValueType, value_of
from dflash_core.errors import InputError
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.kind import Kind
from dflash_core.formatting import format_value
from dflash_core.parsing.jsonfile import JsonFile, read_json
from dflash_core.target.gguf_config import SCALING_KEYS, SIZE_KEYS, TOKENS, scaling_in_effect

RECORDED_CONFIG = "dflash_lens.config"
"""The config that an export of ours was made from, with its origins and all that GGUF has no key for."""
SCALINGS = ("linear", "yarn")
LARGEST_WHOLE = 2**31 - 1


@dataclass(frozen=True)
class KeyType:
    """llama.cpp converts nothing: it refuses a key of any other type."""

    types: tuple[ValueType, ...]
    is_array: bool = False

    def fits(self, value: Value) -> bool:
        return value.type in self.types and (value.count is not None) == self.is_array

    def __str__(self) -> str:
        return f"an array of {self.types[0].name}" if self.is_array else self.types[0].name


WHOLE, REAL = KeyType((ValueType.UINT32,)), KeyType((ValueType.FLOAT32,))
TEXT, SWITCH = KeyType((ValueType.STRING,)), KeyType((ValueType.BOOL,))
WHOLE_ARRAY = KeyType((ValueType.INT32, ValueType.UINT32), is_array=True)


class Key(NamedTuple):
    field: str
    type: KeyType
    is_plain: bool = True
    """It holds the field's value as it is."""


@dataclass(frozen=True)
class Loss:
    field: str
    message: str
    is_fatal: bool = False
    """The drafter would be useless without it, so no GGUF is written."""
    is_certain: bool = True
    """False if llama.cpp may have a way to express it that is not known here."""


class GgufLayout(ABC):
    """This class has the keys of any stack of layers. A family adds its own."""

    architecture: str
    scalings: tuple[str, ...] = SCALINGS
    """The types of RoPE scaling that it can hold."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.target_layers, self.value_length = self.key("target_layers"), self.key("attention.value_length")
        self._turned = self.key("rope.dimension_count")
        self._scaling = {name: self.key(key) for name, key in SCALING_KEYS.items()}
        scaling_types = {"rope_type": TEXT} | dict.fromkeys(("factor", "beta_fast", "beta_slow"), REAL)
        self.keys = {
            **{self.key(key): Key(name, WHOLE) for name, key in SIZE_KEYS.items()},
            self.key("block_count"): Key("num_hidden_layers", WHOLE),
            self.key("attention.layer_norm_rms_epsilon"): Key("rms_norm_eps", REAL),
            self.key("rope.freq_base"): Key("rope_theta", REAL),
            self.target_layers: Key("target_layer_ids", WHOLE_ARRAY, is_plain=False),
            self.value_length: Key("head_dim", WHOLE, is_plain=False),
            self._turned: Key("partial_rotary_factor", WHOLE, is_plain=False),
            **{key: Key("rope_scaling", scaling_types.get(name, WHOLE), False) for name, key in self._scaling.items()},
            **self.own_keys(),
        }
        """Every key that an export sets from the config."""
        self._plain = {each.field: key for key, each in self.keys.items() if each.is_plain}

    def key(self, name: str) -> str:
        return f"{self.architecture}.{name}"

    @abstractmethod
    def own_keys(self) -> dict[str, Key]: ...

    @abstractmethod
    def identity(self, kind: Kind) -> dict[str, Any]:
        """The architectures and model_type of the config.json that a GGUF stands for."""

    def marks(self, checkpoint: Checkpoint) -> bool:
        """Whether the metadata shows a file to be of this family, where its tensors may not."""
        return False

    def pairs_neighbours(self, plain_name: str) -> bool:
        """Whether llama.cpp keeps this tensor's rows reordered, because its RoPE pairs neighbours and not halves."""
        return False

    def rope_factors(self, config: StatedConfig, source: Checkpoint) -> list[float]:
        """The values of the tensor that holds this config's RoPE scaling. Empty if it needs none."""
        return []

    def required_keys(self, metadata: dict[str, Any]) -> list[str]:
        names = ("max_position_embeddings", "hidden_size", "num_hidden_layers", "rms_norm_eps")
        return [self._plain[name] for name in names]

    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        """What the drafter has that GGUF cannot express."""
        if (scaling := config["rope_scaling"]) and scaling["rope_type"] not in self.scalings:
            kind = format_value(scaling["rope_type"])
            yield Loss(
                "rope_scaling", f"A GGUF drafter has no RoPE scaling of type {kind}, so llama.cpp runs plain RoPE."
            )

    def values_of(self, config: StatedConfig, multimodal_rope: bool) -> dict[str, Any]:
        """`multimodal_rope` says that the target has it."""
        fields = self.layout.fields
        metadata = {
            key: config[name]
            for name, key in self._plain.items()
            if config[name] is not None and not (fields[name].optional and config[name] == fields[name].absent)
        }
        metadata[self.value_length] = config["head_dim"]
        if ids := config["target_layer_ids"]:
            metadata[self.target_layers] = [i + 1 for i in ids]  # llama.cpp counts layer inputs.
        if (turned := int(config["head_dim"] * config["partial_rotary_factor"])) != config["head_dim"]:
            metadata[self._turned] = turned
        if (scaling := config["rope_scaling"] or {}).get("rope_type") in SCALINGS:
            metadata |= {key: scaling[name] for name, key in self._scaling.items() if scaling.get(name) is not None}
        return metadata

    def to_metadata(self, config: StatedConfig, multimodal_rope: bool = False) -> dict[str, Any]:
        return {
            key: _as_stored(self.keys[key], value) for key, value in self.values_of(config, multimodal_rope).items()
        }

    def own_metadata(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Those of `keys` that a GGUF has. A whole number in the wrong type is still clear, and so is kept."""
        found = {}
        for key, value in checkpoint.gguf_values.items():
            wanted = self.keys[key].type if key in self.keys else None
            if wanted and value.count != 0 and (value.count is not None) == wanted.is_array:
                is_text, is_real = value.type is ValueType.STRING, value.type in (ValueType.FLOAT32, ValueType.FLOAT64)
                if is_text == (wanted == TEXT) and (not is_real or wanted == REAL):
                    found[key] = value.content
        return found

    def fields_in(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """The config's fields as llama.cpp runs this metadata, with its defaults."""
        fields = {name: metadata.get(key) for name, key in self._plain.items()}
        reals = [name for name, key in self._plain.items() if self.keys[key].type == REAL]
        fields |= {name: None for name in reals if self.layout.fields[name].optional and not fields[name]}  # 0 is off.
        if heads := fields["num_attention_heads"]:
            fields["num_key_value_heads"] = fields["num_key_value_heads"] or heads
            fields["head_dim"] = fields["head_dim"] or (fields["hidden_size"] or 0) // heads
        is_partial = self._turned in metadata and fields["head_dim"]
        return fields | {
            "target_layer_ids": [i - 1 for i in metadata.get(self.target_layers, ())] or None,
            "partial_rotary_factor": metadata[self._turned] / fields["head_dim"] if is_partial else 1,
            "rope_scaling": scaling_in_effect(
                {n: metadata[key] for n, key in self._scaling.items() if key in metadata}
            ),
        }

    def recorded_config(self, checkpoint: Checkpoint) -> StatedConfig | None:
        """None unless the file is an export of ours."""
        with suppress(InputError):
            if isinstance(text := checkpoint.gguf_value(RECORDED_CONFIG), str):
                recorded = self.layout.read(read_json(text, RECORDED_CONFIG).content)
                self.to_metadata(recorded)
                return recorded
        return None

    def differing_fields(self, checkpoint: Checkpoint, config: StatedConfig) -> dict[str, Any]:
        """The fields in which a GGUF is not what an export of `config` would be, with the GGUF's values."""
        own, expected = self.fields_in(self.own_metadata(checkpoint)), self.fields_in(self.to_metadata(config))
        stated_by_either = [name for name, value in own.items() if value is not None or name in config.values]
        return {name: own[name] for name in stated_by_either if own[name] != expected[name]}

    def fields_in_tensors(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The fields that have no key, because llama.cpp takes them from the tensors and the tokenizer."""
        tokens, head = checkpoint.gguf_values.get(TOKENS), checkpoint.shapes.get("lm_head.weight")
        return {"vocab_size": tokens.count if tokens else None, "draft_vocab_size": head[0] if head else None}

    def config_of(self, checkpoint: Checkpoint, kind: Kind) -> JsonFile:
        """The config.json that a GGUF drafter stands for. Its keys overrule a recorded config: they are what runs."""
        own = self.fields_in(self.own_metadata(checkpoint))
        if recorded := self.recorded_config(checkpoint):
            changes = self.differing_fields(checkpoint, recorded)
            if "layer_types" in changes:  # What an unset is_causal means depends on them.
                changes["is_causal"] = own["is_causal"]
            document = self.layout.with_values(recorded.document, changes)
        else:
            document = self.layout.with_values(self.identity(kind), own | self.fields_in_tensors(checkpoint))
        return JsonFile(checkpoint.weight_files[0], document)


def _as_stored(key: Key, value: Any) -> Any:
    kind = key.type.types[0]
    with suppress(ValueError, TypeError, OverflowError):
        if kind is ValueType.FLOAT32:
            return value_of(float(value)).content
        if kind is ValueType.UINT32 and 0 <= int(value) <= LARGEST_WHOLE:
            return int(value)
        if kind is ValueType.INT32 and max(map(abs, value)) <= LARGEST_WHOLE:
            return value
        if kind in (ValueType.BOOL, ValueType.STRING):
            return value
    raise InputError(f"{key.field} is {format_value(value)}, which GGUF cannot store as {key.type}.")
