"""A tiny Gemma 4 and its assistant as GGUFs with random weights, in the layout that llama.cpp loads."""

import gguf
import numpy as np

from scripts.gguf_targets import write_out
from tests.support.ggufs import HIDDEN, VOCABULARY

SLIDES = [True, True, False, True, True, False, True, False]
SHARED_LAYERS, HEADS, MLP = 2, 4, 64
HEAD_SIZE, KV_HEADS = {True: 32, False: 64}, {True: 4, False: 1}
"""By whether a layer slides."""
NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")


def write_gemma4(path, tokenizer_of):
    """`tokenizer_of` is a GGUF."""
    shapes = _shapes(SLIDES, HIDDEN)
    for layer, slides in enumerate(SLIDES[:-SHARED_LAYERS]):
        keys = (KV_HEADS[slides] * HEAD_SIZE[slides], HIDDEN)
        own = {"attn_k": keys, "attn_v": keys, "attn_k_norm": (HEAD_SIZE[slides],)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    values = {"embedding_length_per_layer_input": 0, "attention.shared_kv_layers": SHARED_LAYERS}
    return _write(path, "gemma4", SLIDES, HIDDEN, values, shapes, tokenizer_of)


def write_assistant(path, tokenizer_of, reads=HIDDEN):
    slides, hidden = [True, False], 32
    shapes = _shapes(slides, hidden) | {f"blk.{layer}.layer_output_scale": (1,) for layer in range(len(slides))}
    shapes |= {"nextn.pre_projection": (hidden, 2 * reads), "nextn.post_projection": (reads, hidden)}
    values = {"embedding_length_out": reads, "nextn_predict_layers": len(slides)}
    return _write(path, "gemma4-assistant", slides, hidden, values, shapes, tokenizer_of)


def _shapes(slides, hidden):
    shapes = {"token_embd": (VOCABULARY, hidden), "output_norm": (hidden,), "rope_freqs": (HEAD_SIZE[False] // 2,)}
    for layer, size in enumerate(HEAD_SIZE[each] for each in slides):
        own = dict.fromkeys(NORMS, (hidden,)) | dict.fromkeys(("ffn_gate", "ffn_up"), (MLP, hidden))
        own |= {"attn_q": (HEADS * size, hidden), "attn_output": (hidden, HEADS * size), "attn_q_norm": (size,)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in (own | {"ffn_down": (hidden, MLP)}).items()}
    return shapes


def _write(path, architecture, slides, hidden, values, shapes, tokenizer_of):
    writer, chance = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    values = values | {"block_count": len(slides), "context_length": 32768, "embedding_length": hidden}
    values |= {"feed_forward_length": MLP, "attention.head_count": HEADS, "attention.sliding_window": 300}
    for name in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        values |= {name: HEAD_SIZE[False], f"{name}_swa": HEAD_SIZE[True]}
    for key, value in values.items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_head_count_kv([KV_HEADS[each] for each in slides])
    writer.add_sliding_window_pattern(slides)
    writer.add_layer_norm_rms_eps(1e-6)
    for key, field in gguf.GGUFReader(tokenizer_of).fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.float32(chance.normal(size=shape) * 0.1 + (len(shape) == 1)))
    return write_out(writer, path)
