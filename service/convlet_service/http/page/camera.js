// Takes a picture. Browsers lend the camera only over HTTPS or on localhost. Elsewhere a phone
// opens its own camera app.

import { $ } from "./dom.js";

const video = $("viewfinder");

export function onPicture(take, fail) {
  $("camera-off").onclick = stop;
  $("camera").onclick = async () => {
    if (!navigator.mediaDevices) return $("capture").click();
    if (video.srcObject) return snap(take);
    try {
      const wishes = { facingMode: "environment", width: { ideal: 1920 } };
      const stream = await navigator.mediaDevices.getUserMedia({ video: wishes });
      stop();
      show(stream);
    } catch (error) {
      fail(`The camera could not be opened: ${error.message}.`);
    }
  };
}

export function stop() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  show(null);
}

function show(stream) {
  video.srcObject = stream;
  video.hidden = $("camera-off").hidden = !stream;
  $("camera").textContent = stream ? "Take the picture" : "Use the camera";
}

function snap(take) {
  if (!video.videoWidth) return;
  const size = { width: video.videoWidth, height: video.videoHeight };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d").drawImage(video, 0, 0);
  canvas.toBlob((blob) => take(new File([blob], "camera.jpg")), "image/jpeg", 0.92);
}
