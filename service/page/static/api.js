// Requests to /v1. The API key is kept in sessionStorage, so it lasts as long as the tab and is never part of a URL.

const API_KEY_STORAGE_KEY = "abduce-key";

/** A failed request, with the fields of the server's problem details. */
export class ApiError extends Error {
  constructor({ status, detail, unknown = [], errors = [] }) {
    super(detail);
    Object.assign(this, { status, unknown, errors });
  }
}

export const hasApiKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY) !== null;
export const setApiKey = (apiKey) => sessionStorage.setItem(API_KEY_STORAGE_KEY, apiKey);

/** POST `body` to /v1/`path`, or GET it if there is no `body`. Return the parsed JSON, or the text for text/csv. */
export async function sendRequest(path, body, signal, mediaType = "application/json") {
  const headers = { "Content-Type": "application/json", Accept: mediaType };
  if (hasApiKey()) {
    // A header value is a byte string, and the server compares the key's UTF-8 bytes.
    const keyBytes = new TextEncoder().encode(sessionStorage.getItem(API_KEY_STORAGE_KEY));
    headers.Authorization = `Bearer ${String.fromCharCode(...keyBytes)}`;
  }
  let response, reply;
  try {
    response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    reply = await (response.ok && mediaType === "text/csv" ? response.text() : response.json());
  } catch {
    signal?.throwIfAborted();
    throw new ApiError({ detail: response ? `The server answered ${response.status}.` : "The server cannot be reached." });
  }
  if (response.status === 401) dispatchEvent(new Event("api-key-required"));
  if (!response.ok) throw new ApiError(reply);
  return reply;
}
