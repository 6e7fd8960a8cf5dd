"""The script that Streamlit runs for every page: navigation, the sidebar, and plain messages for our own errors."""

import streamlit as st

from dflash_core.errors import LensError
from dflash_lens.app import navigation, session
from dflash_lens.app.widgets.sidebar import sidebar
from dflash_lens.app.widgets.text import problem

st.set_page_config(page_title="DFlash Lens", page_icon="🔍", layout="wide", initial_sidebar_state=230)
page = st.navigation([navigation.page(title) for title in navigation.ICONS])
session.mirror_in_url()
sidebar()
try:
    page.run()
except LensError as error:
    problem(error)
    navigation.link_to("Models", "Go to Models")
