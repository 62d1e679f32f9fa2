// Requests to the server. A failure has a message for people, the server's `code` if it gave one,
// and the number of `retries` that it is worth: any number in an outage, and none for a bad file.

const UNREACHABLE = "The server does not answer.";
const TRANSIENT = ["not_ready", "overloaded", "unknown_model"];

const failure = (message, retries, code) => Object.assign(new Error(message), { retries, code });

// Gives the answer's `blob` and `headers`, and its `json` if it is that.
export async function ask(path, { query = {}, ...options } = {}) {
  // Not relative to the address itself, which may hold a login.
  const url = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  let response, blob, json;
  try {
    response = await fetch(url, options);
    blob = await response.blob();
    if (blob.type.startsWith("application/json")) json = JSON.parse(await blob.text());
  } catch {
    throw failure(UNREACHABLE, Infinity);
  }
  if (!response.ok) throw httpError(response.status, json ?? {});
  if (blob.type.startsWith("text/html")) {
    throw failure("Another page answers in the server's place. Reload this one.", Infinity);
  }
  return { blob, json, headers: response.headers };
}

// A photo goes in a form, because the server reads a bare body that starts with "{" as JSON.
export function send(path, photo, query, signal) {
  const body = new FormData();
  body.append("image", photo);
  return ask(path, { method: "POST", body, query, signal });
}

function httpError(status, { error, code }) {
  if (status === 401) {
    return failure("The login is missing or wrong. Reload the page to log in.", 0, "unauthorized");
  }
  // The photo itself may be what broke or held up a worker, so it gets only one more chance.
  const retries = status >= 500 ? 1 : 0;
  if (error && code) return failure(error, TRANSIENT.includes(code) ? Infinity : retries, code);

  // The rest come from a proxy.
  if (status === 413) {
    const cause = "This file is too large for the proxy in front of the server.";
    return failure(`${cause} Choose a smaller one, or raise the proxy's limit.`, 0);
  }
  if ([502, 503, 504].includes(status)) return failure(UNREACHABLE, Infinity);
  return failure(`The server answered ${status}.`, status === 429 ? Infinity : retries);
}
