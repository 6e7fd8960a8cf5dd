"""A stand-in for NVML. Its cards are in the environment, so that a worker or a dashboard sees them too.

None of them reports its power. A card with a `fault` fails at that call, as one that has fallen off the bus does.
"""

import json
import os
from types import SimpleNamespace

CARDS = "PRETEND_GPUS"
NVML_TEMPERATURE_GPU = nvmlMemory_v2 = 0


class NVMLError(Exception):
    pass


def _cards():
    return json.loads(os.environ[CARDS])


def _answer(index, call, value):
    if value is None or _cards()[index].get("fault") == call:
        raise NVMLError
    return value


def nvmlInit():
    if not _cards():
        raise NVMLError


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return _answer(index, "handle", index)


def nvmlDeviceGetUUID(index):
    return _answer(index, "uuid", f"GPU-{index}abc")


def nvmlDeviceGetName(index):
    return _answer(index, "name", _cards()[index]["name"])


def nvmlDeviceGetMemoryInfo(index, _version):
    card = _cards()[index]
    return SimpleNamespace(total=int(_answer(index, "memory", card["gib"]) * 2**30), used=int(card["used_gib"] * 2**30))


def nvmlDeviceGetUtilizationRates(_index):
    return SimpleNamespace(gpu=0)


def nvmlDeviceGetTemperature(_index, _sensor):
    return 40


def nvmlDeviceGetPowerUsage(_index):
    raise NVMLError
