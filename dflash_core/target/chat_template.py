"""What a chat template does when nobody says whether to think."""

import json
import re

from jinja2.sandbox import ImmutableSandboxedEnvironment

_GLOBALS = {"strftime_now": lambda _format: "", "bos_token": "", "eos_token": "", "add_generation_prompt": True}


def thinks_by_default(template: str) -> bool | None:
    """None for a template without that switch, or one that cannot be rendered here. It runs in Jinja's sandbox."""
    if "enable_thinking" not in template:
        return None
    environment = ImmutableSandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **_: json.dumps(value)
    given = _GLOBALS | {"messages": [{"role": "user", "content": "Hello"}]}
    try:
        compiled = environment.from_string(re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", template))
        unset, on, off = (
            compiled.render(given | each) for each in ({}, *({"enable_thinking": x} for x in (True, False)))
        )
    except Exception:  # A template can raise anything.
        return None
    return unset == on if on != off and unset in (on, off) else None
