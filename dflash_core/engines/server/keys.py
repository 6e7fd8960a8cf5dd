"""Keeping keys out of a launched server's command line, which every user of the machine can read."""

import re
from dataclasses import dataclass, field
from itertools import dropwhile

_SECRET_FLAG = re.compile(r"--(admin[-_])?api[-_]keys?|--hf[-_]token|-hft")
_SECRET_VARIABLE = re.compile(r"\w*(KEY|_TOKEN|SECRET|PASSWORD)")


@dataclass(frozen=True)
class Launch:
    """How a server is started."""

    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def without_secrets(command: list[str]) -> Launch:
    """The operator's command without its keys.

    Flags for a key are dropped: the server gets a key of ours, and never reaches the Hub. `env NAME=KEY` moves to the
    environment, and so does `-e NAME=KEY`, which a container's runtime then reads from there.
    """
    kept: list[str] = []
    environment, rest = {}, command
    while rest:
        word, *rest = rest
        name, equals, value = word.partition("=")
        if _SECRET_FLAG.fullmatch(name):
            # A key may begin with a dash. vLLM takes several keys after one flag.
            after_value = rest if equals or (rest and rest[0].startswith("--")) else rest[1:]
            rest = list(dropwhile(lambda each: not each.startswith("-"), after_value))
        elif equals and _SECRET_VARIABLE.fullmatch(name):
            environment[name] = value
            if kept[-1:] in (["-e"], ["--env"]):
                kept.append(name)
        else:
            kept.append(word)
    return Launch(kept, environment)
