/** A connection, as a proxied request finds it. */
export interface Mount {
  readonly name: string;
  readonly origin: string;
  readonly basePath: string;
}

/** An origin whose requests the proxy reads for one sender, with that sender's connections there. */
export class InterceptedOrigin {
  readonly origin: URL;
  readonly connections: readonly string[];
  readonly #byBasePath = new Map<string, Set<string>>();
  readonly #longest: number;

  /** At least one, and all on one origin. */
  constructor(mounts: readonly Mount[]) {
    this.origin = new URL((mounts[0] as Mount).origin);
    this.connections = mounts.map(({ name }) => name);
    for (const { name, basePath } of mounts)
      this.#byBasePath.set(basePath, (this.#byBasePath.get(basePath) ?? new Set<string>()).add(name));
    this.#longest = mounts.reduce((longest, { basePath }) => Math.max(longest, basePath.length), 0);
  }

  /**
   * The connections with the longest base path that holds this path, and the path below it. Paths are compared as
   * they are written. Another spelling finds a shorter base path, whose connection the sender could have named anyway.
   */
  match(path: string): { readonly names: ReadonlySet<string>; readonly below: string } | undefined {
    let end = path.length <= this.#longest ? path.length : path.lastIndexOf("/", this.#longest);
    for (; end >= 0; end = end === 0 ? -1 : path.lastIndexOf("/", end - 1)) {
      const names = this.#byBasePath.get(path.slice(0, end));
      if (names) return { names, below: path.slice(end) };
    }
    return undefined;
  }
}
