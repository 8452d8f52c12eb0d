// Requests to the server. The page's base address carries the token.

const STOPPED = "forage isn't answering. If it has stopped, start it again and open the address that it prints.";

export class Failure extends Error {
  /** `refused` means that asking again can't help. */
  constructor(message, refused) {
    super(message);
    this.refused = refused;
  }
}

async function request(path, options) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, options);
    body = await response.json();
  } catch {
    throw new Failure(response?.status === 500 ? "forage met an error: see its terminal." : STOPPED, false);
  }
  if (response.ok) return body;
  throw new Failure(response.status === 403 ? STOPPED : body.error, [400, 404, 413].includes(response.status));
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Wrap an async function so that calls made while it runs become one more run afterwards. */
export function coalesced(work) {
  let wanted = false;
  const run = async () => {
    wanted = true;
    if (run.busy) return;
    run.busy = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      run.busy = false;
    }
  };
  return run;
}
