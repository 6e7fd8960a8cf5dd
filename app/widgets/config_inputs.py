"""The inputs of one way to edit a config, and the edits in them that are not applied yet."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from dflash_lens.app import session
from dflash_lens.app.tab import Remembered, remembered, set_widget, this_tab
from dflash_lens.app.widgets.actions import action_callback, notice


class Inputs:
    """Widgets that show the applied config, except those that the user has edited."""

    def __init__(self, place: str) -> None:
        self.place, self.choices = place, this_tab().choices
        self.prefix = f"{place}_{session.selection().drafter}_"
        self.applied: dict[str, Any] = {}

    def widget(self, name: str, applied: Any) -> Remembered:
        """The arguments for a widget whose value in the applied config is `applied`."""
        arguments, self.applied[name] = remembered(key := self.prefix + name), applied
        if key not in st.session_state or (st.session_state[key] == self.base(name) != applied):
            set_widget(key, applied)
        if st.session_state[key] == applied:
            self.choices[f"{key}_base"] = applied
        return arguments

    def base(self, name: str) -> Any:
        """What the widget showed when its edit began."""
        return self.choices.get(f"{self.prefix}{name}_base")

    def edits(self) -> dict[str, Any]:
        values = {name: st.session_state[self.prefix + name] for name in self.applied}
        return {name: value for name, value in values.items() if value != self.applied[name]}

    def release(self) -> None:
        """The widgets follow the applied config again."""
        self.choices |= {f"{self.prefix}{name}_base": value for name, value in self.edits().items()}

    def buttons(self, apply: Callable[[], str | None]) -> None:
        def applying() -> str | None:
            remark = apply()
            self.release()
            return remark

        with st.container(horizontal=True):
            st.button(
                "Apply", type="primary", key=f"apply_{self.place}", on_click=action_callback(self.place, applying)
            )
            discard = action_callback(self.place, self.release)
            st.button("Discard these edits", key=f"discard_{self.place}", on_click=discard, disabled=not self.edits())
        notice(self.place)
