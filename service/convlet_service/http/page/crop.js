// Works out which part of a region a model sees, and the notes that tell the user so.

import { clippedBox, droppedShares, scaledBox } from "./region.js";

const inWords = ([width, height]) => `${width} x ${height}`;

// The width over the height of what the model keeps of a region. Null if it keeps all of it.
export function keptAspect(details) {
  if (!details?.resize || ["stretch", "pad"].includes(details.resize)) return null;
  const [height, width = height] = details.input.shape.filter((length) => length > 4);
  return width / height;
}

// The model's own region on a photo of this size. Null if it has none, or it does not fit.
export function ownBox(details, size) {
  if (!details?.crop || !size) return null;
  const box = details.crop_frame ? scaledBox(details.crop, details.crop_frame, size) : details.crop;
  return box && clippedBox(box, size);
}

export function ownBoxMisfit({ crop, crop_frame }, size) {
  const photo = size ? `this photo of ${inWords(size)}` : "this photo";
  const cause = crop_frame
    ? `is for photos shaped like ${inWords(crop_frame)}, and does not fit ${photo}`
    : `lies outside ${photo}`;
  return `The model's own region, ${crop}, ${cause}. Draw a region, or choose another photo.`;
}

export function regionNote({ box, isOwn, size, aspect, armed }) {
  if (armed) return "Drag over the photo.";
  const visible = box && size && clippedBox(box, size);
  if (!visible) return "";
  const messages = isOwn ? [`This is the model's own region, ${box}.`] : [];
  if (droppedShares(visible, aspect).some(Boolean)) {
    messages.push("The model does not see the hatched ends.");
  }
  return messages.join(" ");
}
