/** What receives the fleet's export, as lines of JSON. */
const FAIL_ONE_IN = 5;

export class Siem {
  /** The ids that the records of each request came with. */
  readonly idsByRequest = new Map<string, Set<string>>();
  /** The records that had come before. */
  repeats = 0;
  holdsSecret = false;
  readonly #secret: string;
  /** Those of the requests that got 503. pcx must send them again, so they do not count as having arrived. */
  readonly #unaccepted = new Map<string, string[]>();
  #posts = 0;

  constructor(secret: string) {
    this.#secret = secret;
  }

  /** Returns the status to answer with. */
  take(body: string): number {
    this.holdsSecret ||= body.includes(this.#secret);
    const isAccepted = ++this.#posts % FAIL_ONE_IN !== 0;
    for (const line of body.split("\n").filter(Boolean)) {
      const { id, requestId } = JSON.parse(line) as { id: string; requestId?: string };
      if (requestId === undefined) continue;
      const earlier = [...(this.#unaccepted.get(requestId) ?? []), ...(this.idsByRequest.get(requestId) ?? [])];
      if (earlier.includes(id)) this.repeats++;
      if (isAccepted) this.idsByRequest.set(requestId, new Set([...earlier, id]));
      else this.#unaccepted.set(requestId, [...earlier, id]);
    }
    return isAccepted ? 200 : 503;
  }
}
