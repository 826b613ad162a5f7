/** Each names a file of PEM certificates. Most replace the system's roots, and some programs read only their own. */
const CA_VARIABLES = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "GIT_SSL_CAINFO",
  "NODE_EXTRA_CA_CERTS",
  "DENO_CERT",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "AWS_CA_BUNDLE",
  "CARGO_HTTP_CAINFO",
  "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

export interface ProxyAccess {
  /** With its user and password, if it needs them. */
  readonly proxyUrl: string;
  /** Holds the system's roots and pcx's CA. Left out where nothing is intercepted. */
  readonly caFile?: string | undefined;
  /** Hosts that are reached directly, joined by commas. Default: none, whatever the environment said before. */
  readonly noProxy?: string | undefined;
}

/** The variables that make common programs use the gateway, and trust the certificates that it shows in tunnels. */
export function proxyVariables({ proxyUrl, caFile, noProxy = "" }: ProxyAccess): Record<string, string> {
  return {
    HTTPS_PROXY: proxyUrl,
    HTTP_PROXY: proxyUrl,
    NO_PROXY: noProxy,
    https_proxy: proxyUrl,
    http_proxy: proxyUrl,
    no_proxy: noProxy,
    NODE_USE_ENV_PROXY: "1",
    ...caVariables(caFile),
  };
}

export function caVariables(caFile: string | undefined): Record<string, string> {
  return caFile === undefined ? {} : Object.fromEntries(CA_VARIABLES.map((name) => [name, caFile]));
}
