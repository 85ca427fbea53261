// The images that go with a request: each is shown, and can be removed.

import { element, trouble, ui } from "./dom.js";

const TYPES = ui.images.accept.split(",");
const images = [];

export const takesImages = (card) => Boolean(card.modalities?.includes("image"));

// Each has its `name` and its data `url`.
export const chosenImages = () => [...images];

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
}

async function add(file) {
  if (!TYPES.includes(file.type)) throw new TypeError(file.type);
  const image = { name: file.name, url: await dataUrl(file) };
  const picture = element("img", { src: image.url, alt: "" });
  await picture.decode();
  const button = element("button", { type: "button", ariaLabel: `Remove ${file.name}` }, "×");
  const item = element("li", {}, picture, element("small", { title: file.name }, file.name), button);
  button.onclick = () => {
    const neighbour = item.nextElementSibling ?? item.previousElementSibling;
    (neighbour?.querySelector("button") ?? ui["add-images"]).focus();
    images.splice(images.indexOf(image), 1);
    item.remove();
  };
  images.push(image);
  ui.thumbnails.append(item);
}

// The answer shows what it is about, since the form may have changed by then.
export function drawImages(sent) {
  const pictures = sent.map(({ name, url }) => element("li", {}, element("img", { src: url, alt: name, title: name })));
  return sent.length ? [element("ul", { className: "thumbnails sent" }, pictures)] : [];
}

ui["add-images"].onclick = () => ui.images.click();
ui.images.onchange = async () => {
  const files = [...ui.images.files];
  ui.images.value = ""; // Otherwise a file that was removed could not be chosen again.
  ui["image-problems"].replaceChildren();
  for (const file of files) {
    await add(file).catch(() => ui["image-problems"].append(trouble(`${file.name} cannot be read as an image; choose a PNG, JPEG or WebP file.`)));
  }
};
