"""The engines that review rules were written for. A rule says nothing about an engine that it does not name."""

AUTHORS, VLLM, SGLANG = "dflash", "vllm", "sglang"
PYTORCH_ENGINES = (AUTHORS, VLLM, SGLANG)
PYTORCH_SERVERS = (VLLM, SGLANG)
