// Requests to the server, and the cache that makes the next event appear at once.

const MAX_CACHED_IMAGES = 24;

export async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server has stopped. Run uwsep review again, and open its new URL.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function getJson(path, query = {}) {
  return (await sendRequest(`${path}?${new URLSearchParams(query)}`)).json();
}

export async function postJson(path, body) {
  return (await sendRequest(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/** Returns the fields of an event or a view that identify a region of a recording. */
export function getRegion({ recording, channel, begin_s, end_s, high_hz }) {
  return { recording, channel, begin_s, end_s, high_hz };
}

/** Loads images one at a time, so that the current view never waits behind a backlog. */
export class ImageLoader {
  #cache = new Map();
  #paths = [];
  #isLoading = false;
  #onLoad;

  constructor(onLoad) {
    this.#onLoad = onLoad;
  }

  /** Returns `{bitmap, message}` once `path` has loaded or failed. */
  getImage(path) {
    return this.#cache.get(path);
  }

  /** Replaces the list of images to load, which is in order of priority. */
  async requestImages(paths) {
    this.#paths = paths;
    if (this.#isLoading) return;
    this.#isLoading = true;
    for (let path; (path = this.#paths.find((candidate) => !this.#cache.has(candidate)));) {
      this.#cache.set(path, await loadImage(path));
      for (const [cachedPath, { bitmap }] of this.#cache) {
        const isEvictable = !bitmap || this.#cache.size > MAX_CACHED_IMAGES;
        if (isEvictable && !this.#paths.includes(cachedPath)) this.#cache.delete(cachedPath);
      }
      this.#onLoad();
    }
    this.#isLoading = false;
  }
}

async function loadImage(path) {
  try {
    const response = await sendRequest(path);
    const bitmap = await createImageBitmap(await response.blob());
    return { bitmap, message: response.headers.get("X-Warning") };
  } catch (error) {
    return { message: error.message };
  }
}
