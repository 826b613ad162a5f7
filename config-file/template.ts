/** What `pcx init` writes. It runs as it is, with no key. */
export const TEMPLATE = `listen: 127.0.0.1:7400 # the gateway
admin: 127.0.0.1:7401 # the API, the console and metrics

# An outside API, reached at /c/NAME/…. pcx adds the key, and callers never see it.
connections:
  github:
    url: https://api.github.com
    # auth: { type: bearer, token: "\${GITHUB_TOKEN}" }
    allow: ["GET /**"]
    limits: { rate: 80/s, concurrency: 100, timeout: 30s }

# Who may use what. Give one a token with: pcx token create app
callers:
  app:
    connections: [github]
    # hosts: ["*.example.org"] # reachable through HTTPS_PROXY
`;
