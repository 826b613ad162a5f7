import { type Answer, type Asking, ask } from "./http.ts";

/** The console's requests without a browser: it keeps cookies, and sends them to every port, as one would. */
export class Visitor {
  readonly cookies = new Map<string, string>();
  readonly #admin: string;

  constructor(admin: string) {
    this.#admin = admin;
  }

  async visit(url: string, asking: Asking = {}): Promise<Answer> {
    const { origin, pathname, search } = new URL(url, this.#admin);
    const cookie = [...this.cookies].map((pair) => pair.join("=")).join("; ");
    const answer = await ask(origin, pathname + search, { ...asking, headers: { cookie, ...asking.headers } });
    for (const set of answer.headers["set-cookie"] ?? []) {
      const [, name = "", value] = /^([^=]+)=([^;]*)/.exec(set) ?? [];
      if (value) this.cookies.set(name, value);
      else this.cookies.delete(name);
    }
    return answer;
  }

  /** `request` is such as `GET /session`. */
  send(request: string, body?: object, headers: Asking["headers"] = {}): Promise<Answer> {
    const [method, path] = request.split(" ");
    const asking = { method, body: JSON.stringify(body), headers: { "pcx-console": "1", ...headers } };
    return this.visit(`/api/v1${path}`, asking);
  }

  async statusOf(...request: Parameters<Visitor["send"]>): Promise<number> {
    return (await this.send(...request)).status;
  }

  /** Follows redirects, logging in at the provider, up to the first URL that holds `goal`. */
  async follow(start: string, login: string, goal: string): Promise<string> {
    for (let url = new URL(start, this.#admin); ; ) {
      if (url.pathname.includes(goal)) return url.href;
      if (url.pathname.startsWith("/interaction/")) url.searchParams.set("login", login);
      const { headers, status, text } = await this.visit(url.href);
      if (!headers.location) throw new Error(`${url} answered ${status}: ${text}`);
      url = new URL(headers.location, url);
    }
  }
}
