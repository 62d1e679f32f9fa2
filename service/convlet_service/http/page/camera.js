// A camera that plays in a <video>. Browsers allow it only over HTTPS or on localhost.

const WISHES = { facingMode: "environment", width: { ideal: 1920 } };
const ADVICE = {
  NotAllowedError: "The camera was not allowed. Allow it in the browser's settings for this site",
  NotFoundError: "No camera was found. Plug one in",
  NotReadableError: "The camera is busy. Close any other program that uses it",
  ended: "The camera was unplugged or switched off. Connect it again",
  muted: "The camera gives no picture at the moment. Try again",
  other: "The camera could not be opened. Try again",
};

export class Camera {
  advice = ""; // after something went wrong
  #video;
  #onChange;
  #turn = 0; // counts calls of close(), to detect a stream that opens after one

  constructor(video, onChange) {
    [this.#video, this.#onChange] = [video, onChange];
    video.addEventListener("resize", onChange);
  }

  get isOpen() {
    return Boolean(this.#video.srcObject);
  }

  // Null until there is a picture.
  get size() {
    const { videoWidth, videoHeight } = this.#video;
    return this.isOpen && videoWidth ? [videoWidth, videoHeight] : null;
  }

  async open() {
    this.close();
    const turn = this.#turn;
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: WISHES });
      if (turn !== this.#turn) return stop(stream);
      stream.getVideoTracks()[0].onended = () => this.close("ended");
      this.#video.srcObject = stream;
      this.#onChange();
    } catch (error) {
      if (turn === this.#turn) this.close(error.name);
    }
  }

  close(cause) {
    this.#turn++;
    stop(this.#video.srcObject);
    this.#video.srcObject = null;
    this.#advise(cause);
  }

  // Calls `take` with the picture as a file. A camera that is gone would give a black one.
  snap(take) {
    const [track] = this.#video.srcObject.getVideoTracks();
    if (track.readyState === "ended") return this.close("ended");
    if (track.muted || !this.size) return this.#advise("muted");
    const [width, height] = this.size;
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d").drawImage(this.#video, 0, 0);
    canvas.toBlob((blob) => take(new File([blob], "camera.jpg")), "image/jpeg", 0.92);
  }

  #advise(cause) {
    this.advice = cause ? `${ADVICE[cause] ?? ADVICE.other}, or choose a photo.` : "";
    this.#onChange();
  }
}

function stop(stream) {
  for (const track of stream?.getTracks() ?? []) track.stop();
}
