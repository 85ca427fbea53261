// The page's elements.

export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));

// Strings become text nodes, so nothing that a user or a model wrote is ever parsed as HTML.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const quiet = (text) => element("p", { className: "quiet" }, text);
export const trouble = (text) => element("p", { className: "trouble", role: "alert" }, text);

// Leaves the children alone if they would not change, so that a selection lasts and a screen reader does not repeat itself.
export function update(node, children) {
  const isSame = children.length === node.children.length && children.every((child, index) => child.isEqualNode(node.children[index]));
  if (!isSame) node.replaceChildren(...children);
}
