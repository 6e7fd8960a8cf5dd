"""Runs in the engines' interpreter: the libraries that write quantised weights write some, with what those stand for.

`heads FOLDER` writes NAME.safetensors, with a head's tensors and `meant`, and NAME.json, with its quantization_config.
`target FOLDER OUT` saves that model in 4 bits, as compressed-tensors does.
"""

import json
import sys
from pathlib import Path

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, apply_quantization_config, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file

ROWS, COLUMNS, BLOCK = 208, 256, 128
GROUPED = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
FP8 = {"num_bits": 8, "type": "float"}
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16, "scale_dtype": "float8_e4m3fn"}
COMPRESSED = {
    "int4": ("pack-quantized", GROUPED),
    "int4 with zero points": ("pack-quantized", GROUPED | {"symmetric": False}),
    "int8 packed": ("pack-quantized", {"num_bits": 8, "type": "int", "strategy": "channel"}),
    "int8": ("int-quantized", {"num_bits": 8, "type": "int", "strategy": "channel"}),
    "fp8": ("float-quantized", FP8 | {"strategy": "tensor"}),
    "fp8 blocks": ("float-quantized", FP8 | {"strategy": "block", "block_structure": [BLOCK, BLOCK]}),
    "nvfp4": ("nvfp4-pack-quantized", NVFP4),
}


def compressed(model, layout, weights, ignore=()):
    """Rounds each linear layer to the nearest value, and returns the compressor."""
    groups = {"all": {"targets": ["Linear"], "weights": weights, "format": layout}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=list(ignore)))
    for layer in (each for each in model.modules() if hasattr(each, "quantization_scheme")):
        rows, columns = layer.weight_scale.shape if layer.weight_scale.dim() == 2 else (1, 1)
        values, height = layer.weight.data, BLOCK if "block_structure" in weights else len(layer.weight) // rows
        parts = torch.nn.functional.pad(values, (0, 0, 0, -len(values) % height)).view(rows, height, columns, -1)
        factor = generate_gparam(values.min(), values.max()) if hasattr(layer, "weight_global_scale") else None
        found = calculate_qparams(parts.amin((1, 3)), parts.amax((1, 3)), layer.quantization_scheme.weights, factor)
        for name, value in zip(("scale", "zero_point", "global_scale"), (*found, factor), strict=True):
            if (parameter := getattr(layer, f"weight_{name}", None)) is not None:
                parameter.data.copy_(value.reshape(parameter.shape))
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=layout)
    compressor.compress_model(model)
    return compressor


def heads(folder):
    from modelopt.torch.quantization.qtensor import NVFP4QTensor
    from vllm.model_executor.layers.quantization.utils import quant_utils as vllm
    from vllm.scalar_type import scalar_types

    weight = torch.randn(ROWS, COLUMNS, generator=torch.manual_seed(0)) * torch.rand(ROWS, 1) + 0.2

    def save(name, tensors, meant, settings):
        assert 0 < (meant - weight).norm() < 0.2 * weight.norm(), name
        named = {f"lm_head.{leaf}": each.contiguous() for leaf, each in tensors.items()}
        save_file(named | {"meant": meant.float().contiguous()}, folder / f"{name}.safetensors")
        (folder / f"{name}.json").write_text(json.dumps(settings))

    for name, (layout, weights) in COMPRESSED.items():
        model = torch.nn.Sequential(torch.nn.Linear(COLUMNS, ROWS, bias=False))
        model[0].weight.data = weight.clone()
        compressor = compressed(model, layout, weights)
        tensors = {leaf: each.clone() for leaf, each in model[0].state_dict().items()}
        settings = compressor.quantization_config.model_dump(mode="json")
        compressor.decompress_model(model)
        meant = model[0].weight.data
        if "block_structure" in weights:  # Unless it is told their size, it takes a short last block for a whole one.
            meant = dequantize(tensors["weight"], tensors["weight_scale"], args=QuantizationArgs(**weights))
        save(f"compressed-tensors {name}", tensors, meant, settings)

    packed, scale, factor = NVFP4QTensor.quantize(weight, 16)
    meant = packed.dequantize(dtype=torch.float32, scale=scale, double_scale=factor, block_sizes={-1: 16})
    tensors = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": factor}
    save("modelopt nvfp4", tensors, meant, {"quant_method": "modelopt", "quant_algo": "NVFP4"})

    groups = COLUMNS // 32
    meant, numbers, scales, zeros = vllm.quantize_weights(weight.T, scalar_types.uint4, 32, zero_points=True)
    tensors = {"qweight": vllm.awq_pack(numbers, 4, COLUMNS, ROWS), "qzeros": vllm.awq_pack(zeros, 4, groups, ROWS)}
    save("awq", tensors | {"scales": scales}, meant.T, {"quant_method": "awq", "version": "GEMM"})
    for bits, kind in ((4, scalar_types.uint4b8), (8, scalar_types.uint8b128)):
        order = torch.randperm(COLUMNS)  # As with desc_act: a group's columns lie anywhere.
        meant, numbers, scales, _ = vllm.quantize_weights(weight.T[order], kind, 32)
        tensors = {
            "qweight": vllm.gptq_pack(numbers[order.argsort()], bits, COLUMNS, ROWS),
            "qzeros": vllm.pack_cols(torch.full((groups, ROWS), kind.bias - 1), bits, groups, ROWS),
            "g_idx": order.argsort().int() // 32,
        }
        save(
            f"gptq {bits}",
            tensors | {"scales": scales},
            meant[order.argsort()].T,
            {"quant_method": "gptq", "sym": True},
        )


def target(folder, out):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    compressor = compressed(model, "pack-quantized", GROUPED, ignore=["lm_head"])
    model.save_pretrained(out)
    compressor.update_config(out)
    AutoTokenizer.from_pretrained(folder).save_pretrained(out)


globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
