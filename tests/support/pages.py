"""Pages without a browser. Run as a program, it renders each with several pairs and says what was imported."""

import json
import sys

from streamlit.testing.v1 import AppTest

from dflash_lens.app.navigation import TITLES
from dflash_lens.app.server import ENTRY_SCRIPT


def rendered(title, **query):
    app = AppTest.from_file(ENTRY_SCRIPT, default_timeout=120)
    app.query_params.update({name: str(value) for name, value in query.items()})
    app.run()
    return app if title == "Models" else app.switch_page(f"../pages/{title.lower()}.py").run()


def text_of(elements):
    return " ".join(element.value for element in elements).replace("\\", "")


if __name__ == "__main__":
    pages = {}
    for number, query in enumerate(json.loads(sys.argv[1])):
        for title in TITLES:
            app = rendered(title, **query)
            pages[f"{title} {number}"] = app.title[0].value == title and not app.exception and not app.error
    print(json.dumps({"pages": pages, "imported": sorted({"torch", "transformers"} & set(sys.modules))}))
