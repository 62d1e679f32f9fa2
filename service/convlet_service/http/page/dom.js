// Labels, layer names and file names are only ever set as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const { style = {}, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

// Sets a node's text, and hides it if that is empty. Unchanged text is not set again, since a
// screen reader would repeat it.
export function say(node, text) {
  if (node.textContent !== (text || "")) node.textContent = text || "";
  node.hidden = !text;
}

export const same = (a, b) => a?.length === b.length && b.every((value, at) => value === a[at]);

// Calls `draw` only with new arguments, since nodes that are built again lose the focus.
export function whenChanged(draw) {
  let last;
  return (...values) => {
    if (!same(last, values)) draw(...(last = values));
  };
}

const urls = new FinalizationRegistry((url) => URL.revokeObjectURL(url));

// A picture is decoded before it is shown, so that it appears at once and its size is known.
export async function loadPicture(blob) {
  const image = element("img", { src: URL.createObjectURL(blob) });
  urls.register(image, image.src);
  await image.decode();
  return { image, size: [image.naturalWidth, image.naturalHeight] };
}

export function showPicture(node, picture) {
  node.hidden = !picture;
  if (!picture) node.removeAttribute("src");
  else if (node.src !== picture.image.src) node.src = picture.image.src;
}

export const milliseconds = (ms) => `${ms.toFixed(ms < 0.1 ? 3 : ms < 1 ? 2 : 1)} ms`;
export const percent = (share) => (share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`);
