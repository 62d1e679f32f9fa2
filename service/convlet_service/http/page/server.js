// Requests, whose failures are sentences for people.

export const UNREACHABLE = "The server does not answer. The page will go on trying.";

export async function ask(path, { query = {}, ...options } = {}) {
  // Not relative to the address itself, which may hold a login.
  const url = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  let response, blob;
  try {
    response = await fetch(url, options);
    blob = await response.blob();
  } catch {
    throw new Error(UNREACHABLE);
  }
  const json = async () => JSON.parse(await blob.text());
  if (response.ok) return { blob, json, headers: response.headers };
  const { error = `The server answered ${response.status}.`, code } = await json().catch(() => ({}));
  const login = "The API key is missing or wrong. Reload the page to log in.";
  throw Object.assign(new Error(code === "unauthorized" ? login : error), { code });
}
