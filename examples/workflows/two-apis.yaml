# yaml-language-server: $schema=../../docs/workflow.schema.json
#
# Calls two APIs. The first answers. The second has a name that looks like an outside site and leads to this machine,
# so the gateway refuses it, and the run shows why on that step.
#
# It needs a connection in pcx.yaml:
#
#   connections:
#     github: { url: https://api.github.com }
name: two-apis
inputs: { repo: { type: string, default: undici } }
steps:
  repo:
    tool: http.request
    with: { connection: github, method: GET, path: "/repos/nodejs/${{ inputs.repo }}" }
  inside:
    tool: http.request
    with: { url: "http://localtest.me/" }
