// Copies a command. A page on plain http has no navigator.clipboard, so this goes through the copy event.

export default function ({ data, parentElement }) {
  const button = parentElement.querySelector("button");
  button.onclick = () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", data.text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    button.textContent = document.execCommand("copy") ? "Copied" : "Failed";
    document.removeEventListener("copy", fill);
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}
