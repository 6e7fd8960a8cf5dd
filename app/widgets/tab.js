// Mounted on every page. app/tab.py describes the address that this keeps in order.

const STEPS = ["drafter", "target", "bare", "config"];

// Streamlit adds an entry to the history for every change of the query, and a bare one for every change of page.
// Here only another page, pair or config is a step for Back to undo.
function keepHistoryToSteps() {
  const push = history.pushState.bind(history);
  history.pushState = (state, unused, address) => {
    const here = new URL(location.href), next = new URL(address, here), isNewPage = next.pathname !== here.pathname;
    for (const [name, value] of isNewPage ? here.searchParams : []) {
      if (name !== "run" && !next.searchParams.has(name)) next.searchParams.set(name, value);
    }
    const isStep = isNewPage || STEPS.some((name) => next.searchParams.get(name) !== here.searchParams.get(name));
    if (isStep) push(state, unused, next);
    else history.replaceState(state, unused, next);
  };
}

// The config's fields are in no st.form, which would hide their edits from the server. Enter still applies them.
function applyOnEnter(event) {
  const isField = event.key === "Enter" && event.target.matches('.st-key-config_fields [data-testid="stTextInput"] input');
  if (isField) setTimeout(() => document.querySelector(".st-key-apply_form button")?.click(), 50);
}

export default function ({ setStateValue }) {
  if (!window.dflashLensTab) {
    window.dflashLensTab = { arrivals: [] };
    keepHistoryToSteps();
    document.addEventListener("keyup", applyOnEnter);
  }
  // An upload outlives the Models page, so it reports through this component. No location only redraws the page.
  window.dflashLensTab.announce = (role, location) => {
    const { arrivals } = window.dflashLensTab;
    arrivals.push({ role, location, id: Math.random().toString(36) });
    setStateValue("arrivals", [...arrivals]);
  };
}
