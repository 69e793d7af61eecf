// Requests to the console's API about one scan.

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the console did not answer.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export class ScanApi {
  /** @param {number} scan */
  constructor(scan) {
    this.address = `/api/v1/scans/${scan}`;
  }

  /** @param {string} path */
  async json(path) {
    return (await this.#request(path)).json();
  }

  /** @param {string} path */
  async bytes(path) {
    return (await this.#request(path)).arrayBuffer();
  }

  /** @param {string} path */
  async picture(path) {
    return createImageBitmap(await (await this.#request(path)).blob());
  }

  /**
   * @param {"POST" | "PUT" | "DELETE"} method
   * @param {string} path
   * @param {object} [body]
   */
  async send(method, path, body) {
    const token = document.querySelector("[data-csrf]")?.getAttribute("data-csrf") ?? "";
    const headers = { "Content-Type": "application/json", "X-CSRF-Token": token };
    const response = await this.#request(path, { method, headers, body: JSON.stringify(body) });
    return JSON.parse((await response.text()) || "null");
  }

  /**
   * @param {string} path
   * @param {RequestInit} [options]
   */
  async #request(path, options) {
    const response = await fetch(path ? `${this.address}/${path}` : this.address, options).catch(() => {
      throw new ApiError("The console is not answering.", 0);
    });
    if (response.ok) return response;
    const answer = await response.json().catch(() => ({})); // a proxy's error is not JSON
    throw new ApiError(answer.detail ?? `The console answered ${response.status}.`, response.status);
  }
}
