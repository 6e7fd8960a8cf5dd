import subprocess


def test_nvml_agrees_with_nvidia_smi(gpu, record_property):
    readings = {  # With how far each may move between the two looks.
        "memory.total": (gpu.memory_total_bytes and gpu.memory_total_bytes / 2**20, 1),
        "memory.used": (gpu.memory_used_bytes and gpu.memory_used_bytes / 2**20, 64),
        "utilization.gpu": (gpu.utilisation_percent, 20),
        "power.draw": (gpu.power_w, 30),
        "temperature.gpu": (gpu.temperature_c, 3),
    }
    command = ["nvidia-smi", f"--id={gpu.uuid}", f"--query-gpu={','.join(readings)}", "--format=csv,noheader,nounits"]
    answers = subprocess.check_output(command, text=True).strip().split(", ")
    for (name, (ours, slack)), theirs in zip(readings.items(), answers, strict=True):
        record_property(name, ours)
        assert ours is None if theirs.startswith("[") else abs(ours - float(theirs)) <= slack, name
