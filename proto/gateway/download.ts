/** What a host asks of a gateway to get a custom module's dependencies. */

/** `npm`, `pypi`, or an npm scope such as `@corp`. */
export type RegistryName = string;

/** The answer is the registry's URL, which ends in a slash. */
export interface RegistryRequest {
  readonly op: "registry";
  readonly registry: RegistryName;
}

/** The answer is a `Downloaded`, framed with the body. */
export interface DownloadRequest {
  readonly op: "download";
  readonly registry: RegistryName;
  /** Below the registry's URL, or one that the registry itself gave. */
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
  /** For the log. */
  readonly caller: string;
  readonly requestId: string;
}

export interface Downloaded {
  /** After redirects. */
  readonly url: string;
  readonly status: number;
  readonly type: string;
}
