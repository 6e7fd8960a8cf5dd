"""FOLDER is the environment that `make test-engines` installs."""

import json
import sys
from pathlib import Path

from dflash_core.families.engines import TABLES
from scripts.engine_tables.reading import ENGINES, read_table

for engine in ENGINES:
    table = read_table(Path(sys.argv[1]).absolute(), engine)
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, indent=0, separators=(',', ': '))}" for key, value in table.items()
    ]
    (TABLES / f"{engine}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
