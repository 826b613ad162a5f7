import type { CallEvent } from "../proto/api/tools.ts";
import { errorOf, type Failure, messageOf, PcxError } from "../proto/failure.ts";
import { parseJson, stringifyJson } from "../proto/json.ts";

export interface ClientOptions {
  /** A host's admin listener, such as `http://127.0.0.1:7401`. */
  readonly url: string;
  /** A function is asked for each request, so it can give a JWT that is replaced. The console gives none, and has a cookie. */
  readonly token?: string | (() => string | Promise<string>);
  /** Default: the token's own. */
  readonly workspace?: string | undefined;
  /** In place of the global one, for a private authority or a proxy. */
  readonly fetch?: Fetch | undefined;
}

/** As much of `fetch` as the client uses. */
export type Fetch = (url: string, init: FetchInit) => Promise<Fetched>;
type Fetched = Pick<Response, "status" | "ok" | "text" | "body">;

interface FetchInit {
  readonly method: string;
  readonly headers: Record<string, string>;
  readonly body: string | Blob | undefined;
  readonly redirect: "error";
  readonly signal: AbortSignal | undefined;
}

interface Sent {
  readonly query?: object | undefined;
  /** A `Blob` is sent as it is, and all else as JSON. */
  readonly body?: unknown;
  readonly ifRevision?: string | undefined;
  readonly traceHeaders?: Readonly<Record<string, string>> | undefined;
  readonly signal?: AbortSignal | undefined;
}

interface Follower<Progress> {
  readonly onProgress: (progress: Progress) => void;
  /** What the error says if the reply ends with no outcome. */
  readonly ifLost: string;
}

export interface Transport {
  send<Reply>(method: string, path: string, sent?: Sent): Promise<Reply>;
  list<Item>(path: string, query?: object): Promise<Item[]>;
  download(path: string, query?: object): Promise<ReadableStream<Uint8Array>>;
  /** Posts, and reads lines of JSON: each `progress`, and then `result` or `failure`. */
  follow<Result, Progress>(path: string, sent: Sent, follower: Follower<Progress>): Promise<Result>;
}

export function createTransport({ url, token, workspace, fetch = globalThis.fetch }: ClientOptions): Transport {
  async function request(
    method: string,
    path: string,
    { query, body, ifRevision, traceHeaders, signal }: Sent = {},
  ): Promise<Fetched> {
    const pairs = Object.entries({ workspace, ...query }).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(pairs.map(([name, value]): [string, string] => [name, String(value)]));
    const bearer = typeof token === "function" ? await token() : token;
    return fetch(`${url.replace(/\/$/, "")}/api/v1${path}?${search}`, {
      method,
      headers: {
        ...(bearer && { authorization: `Bearer ${bearer}` }),
        ...traceHeaders,
        "content-type": body instanceof Blob ? "application/octet-stream" : "application/json",
        ...(ifRevision && { "if-match": ifRevision }),
      },
      body: body instanceof Blob ? body : stringifyJson(body),
      redirect: "error",
      signal,
    }).catch((error: Error) => {
      if (signal?.aborted) throw new PcxError("cancelled", "the request was cancelled");
      const detail = `no pcx host answers at ${url} (${messageOf(error.cause ?? error)}); check that it is running`;
      throw new PcxError("unavailable", detail, { cause: error });
    });
  }

  async function replyOf<Reply>(response: Fetched): Promise<Reply> {
    if (response.status === 204) return undefined as Reply;
    const reply: unknown = await response
      .text()
      .then(parseJson)
      .catch(() => undefined);
    if (response.ok && reply !== undefined) return reply as Reply;
    const { code = "unavailable", detail, approval, result } = (reply ?? {}) as Partial<Failure> & { result?: object };
    const strange = `${url} answered ${response.status}, and not as pcx does; check that it is a host's admin address`;
    throw errorOf({ code, detail: detail ?? strange, approval }, result);
  }

  async function streamOf(response: Fetched): Promise<ReadableStream<Uint8Array>> {
    return (response.ok && response.body) || replyOf(response);
  }

  const send: Transport["send"] = async (method, path, sent) => replyOf(await request(method, path, sent));
  return {
    send,
    download: async (path, query) => streamOf(await request("GET", path, { query })),
    async follow<Result, Progress>(path: string, sent: Sent, { onProgress, ifLost }: Follower<Progress>) {
      const bytes = await streamOf(await request("POST", path, sent));
      let cause: unknown;
      try {
        for await (const { progress, result, failure } of jsonLinesOf<CallEvent<Result, Progress>>(bytes)) {
          if (failure) throw errorOf(failure, failure.result);
          if (result) return result;
          if (progress) onProgress(progress);
        }
      } catch (error) {
        if (error instanceof PcxError) throw error;
        cause = error;
      }
      if (sent.signal?.aborted) throw new PcxError("cancelled", "the request was cancelled");
      throw new PcxError("outcome_unknown", ifLost, { cause });
    },
    list: async <Item>(path: string, query?: object) => (await send<{ items: Item[] }>("GET", path, { query })).items,
  };
}

async function* jsonLinesOf<Line>(bytes: ReadableStream<Uint8Array>): AsyncGenerator<Line> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of bytes) {
    const [first, ...others] = decoder.decode(chunk, { stream: true }).split("\n");
    const lines = [rest + first, ...others];
    rest = lines.pop() as string;
    yield* lines.map((line) => parseJson<Line>(line));
  }
}
