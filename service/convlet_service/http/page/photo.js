// Reads a chosen, dropped or pasted file, and makes a preview of it.

import { loadPicture } from "./dom.js";
import { send } from "./server.js";

const MOST_BYTES = 256 << 20; // far over what a server takes; a video must not fill the memory

// The first file of a drop or a paste, if it has one. This works only during the event.
export function handedOver({ items }) {
  const item = [...items].find(({ kind }) => kind === "file");
  const file = item?.getAsFile();
  return file && { file, isFolder: item.webkitGetAsEntry()?.isDirectory };
}

// A copy, since a browser refuses to send a file that has changed since it was chosen.
export async function read({ file, isFolder }) {
  if (isFolder) throw new Error("This is a folder. Choose one of the photos in it.");
  if (file.size > MOST_BYTES) throw new Error("This file is too large. Choose a smaller one.");
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error("This file could not be read. Choose it again.");
  });
  if (bytes.byteLength) return new Blob([bytes]);
  throw new Error("This is an empty file, not a supported image. Choose a photo.");
}

// Regions are in pixels of the photo as the server rotates it, so the server makes the preview.
export async function serversPicture(photo, model, signal) {
  const { blob, headers } = await send("explain", photo, { model, whole: true }, signal);
  return { ...(await loadPicture(blob)), size: headers.get("x-image-size").split("x").map(Number) };
}

// A preview until the server's arrives. Only for JPEGs, which browsers rotate as the server does.
export async function browsersPicture(photo) {
  const [first, second] = new Uint8Array(await photo.slice(0, 2).arrayBuffer());
  return first === 0xff && second === 0xd8 ? loadPicture(photo) : null;
}
