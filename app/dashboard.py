"""The script that Streamlit runs for every page: navigation, the sidebar, and plain messages for our own errors."""

import streamlit as st

from dflash_core.errors import LensError
from dflash_lens.app import navigation, session, tab
from dflash_lens.app.widgets.actions import notice
from dflash_lens.app.widgets.components import tab_script
from dflash_lens.app.widgets.sidebar import LOGO, sidebar
from dflash_lens.app.widgets.text import problem

st.set_page_config(page_title="DFlash Lens", page_icon="🔍", layout="wide", initial_sidebar_state=230)
st.logo(LOGO, size="large")
page = st.navigation(navigation.grouped_pages(), expanded=True)
tab.read_address(page.title)
try:
    session.catch_up(tab_script())
    tab.write_address()
    sidebar()
    notice(tab.TOP)
    page.run()
except LensError as error:
    problem(error)
    navigation.link_to("Models", "Go to Models")
