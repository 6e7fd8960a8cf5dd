"""Published drafters' hidden settings. Equal shapes do not prove equal training, so a match is only a guess."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.releases import Release
from dflash_core.target.target import Target


@cache
def published_releases() -> tuple[Release, ...]:
    return tuple(Release(**entry) for entry in json.loads(Path(__file__).with_name("releases.json").read_text()))


def matching(releases: tuple[Release, ...], sizes: dict[str, Any], taps: int | None, target: Target) -> list[Release]:
    drafter = {name: sizes.get(name) for name in SIZES} | {"taps": taps, "dflash2": bool(sizes.get("selector_rank"))}
    return [release for release in releases if release.drafter == drafter and release.is_for(target)]
