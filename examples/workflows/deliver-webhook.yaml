# yaml-language-server: $schema=../../docs/workflow.schema.json
#
# Delivers one signed webhook, and keeps trying for a little over a day. See docs/guides/webhooks.md.
name: deliver-webhook
inputs:
  to: { type: string, description: The receiver's connection }
  type: { type: string }
  data: { type: object }
steps:
  deliver:
    tool: http.request
    with:
      connection: ${{ inputs.to }}
      method: POST
      body: { type: "${{ inputs.type }}", timestamp: "${{ run.startedAt }}", data: "${{ inputs.data }}" }
    within: { connection: [hook-*] }
    timeout: 30s
    retry: { attempts: 14, backoff: 3, maxDelay: 6h }
    # A redirect does not fail the call, and is no delivery either.
    repeat: { until: output.status < 300, max: 1 }
