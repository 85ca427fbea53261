// The management port's key: asking for it, and keeping it for as long as the tab is open.

import { element } from "./dom.js";

const KEY_ITEM = "sr-onnx management key";

// A browser that blocks storage throws. The key then lasts until the page is reloaded.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let managementKey = withStorage((storage) => storage.getItem(KEY_ITEM));

export const keyHeaders = () => (managementKey ? { authorization: `Bearer ${managementKey}` } : {});

const keyInput = element("input", { id: "key", type: "password", required: true, autocomplete: "current-password" });
keyInput.pattern = "\\s*[!-~]+\\s*";
keyInput.title = "ASCII characters with no space";
const keyProblem = element("p", { className: "trouble", role: "alert" });
const keyForm = element(
  "form",
  { id: "key-form", hidden: true },
  element("h2", {}, "This console needs a key"),
  element("label", {}, "Management key", keyInput),
  keyProblem,
  element("button", {}, "Open the console"),
  element("small", {}, "It is kept only until this tab is closed."),
);
const forgetButton = element("button", { id: "forget-key", type: "button", hidden: !managementKey }, "Forget the key");
document.querySelector("main").before(keyForm);
document.querySelector("header").append(forgetButton);

forgetButton.onclick = () => {
  withStorage((storage) => storage.removeItem(KEY_ITEM));
  location.reload();
};

// The page shows only the form until a key has been typed. `problem` is what the server said of the last one.
export async function askForKey(problem) {
  keyProblem.textContent = managementKey ? problem : "";
  showKeyForm(true);
  keyInput.focus();
  await new Promise((submitted) => {
    keyForm.onsubmit = (event) => {
      event.preventDefault();
      submitted();
    };
  });
  managementKey = keyInput.value.trim();
  withStorage((storage) => storage.setItem(KEY_ITEM, managementKey));
  keyInput.value = "";
  showKeyForm(false);
}

function showKeyForm(isShown) {
  keyForm.hidden = !isShown;
  forgetButton.hidden = isShown;
  document.body.classList.toggle("locked", isShown);
}
