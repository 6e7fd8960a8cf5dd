"""The engines that review rules were written for. A rule says nothing about an engine that it does not name."""

AUTHORS, VLLM, SGLANG, LLAMACPP = "dflash", "vllm", "sglang", "llamacpp"
PYTORCH_ENGINES = (AUTHORS, VLLM, SGLANG)
PYTORCH_SERVERS = (VLLM, SGLANG)
FOUR_ENGINES = (*PYTORCH_ENGINES, LLAMACPP)
