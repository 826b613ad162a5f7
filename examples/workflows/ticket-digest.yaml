# yaml-language-server: $schema=../../docs/workflow.schema.json
#
# A signed webhook names a product. The workflow reads every page of its open tickets, has a model sum them up, and asks
# Ada. If she agrees, it mails the digest and delivers it to a partner as a signed webhook.
#
# examples/README.md has the connections that it needs.
name: ticket-digest
on: { webhook: standard, with: { product: "${{ trigger.body.product }}" } }
inputs: { product: { type: string } }
steps:
  pages:
    tool: http.request
    with:
      connection: helpdesk
      path: "${{ previous == null ? '/tickets' : previous.next }}"
      # The next link has its own query.
      query: "${{ previous == null ? {'product': inputs.product} : null }}"
    within: { path: [/tickets] }
    repeat: { until: output.next == null, max: 1000 }
    retry: { attempts: 5, on: [timeout, connect_failed, 429, 5xx] }
  subjects:
    value: ${{ steps.pages.output.map(page, page.body.map(ticket, ticket.subject)).flatten() }}
  digest:
    tool: models.chat
    with:
      model: claude/claude-haiku-4-5
      system: Sum up these support tickets in five sentences. Each line is the subject of one ticket.
      prompt: ${{ steps.subjects.output.join('\n') }}
    retry: 3
  ask:
    decision: "Send this digest of ${{ size(steps.subjects.output) }} tickets? ${{ steps.digest.output.text }}"
    approvers: [ada]
    expires: 3d
  mail:
    needs: [ask]
    tool: mail.send
    with:
      connection: outbox
      to: [support@example.com]
      subject: Open tickets for ${{ inputs.product }}
      text: ${{ steps.digest.output.text }}
    retry: 5
  deliver:
    needs: [ask]
    tool: http.request
    with:
      connection: partner
      method: POST
      body:
        type: digest.created
        timestamp: ${{ run.startedAt }}
        data: { tickets: "${{ size(steps.subjects.output) }}", text: "${{ steps.digest.output.text }}" }
    # For a little over a day.
    retry: { attempts: 14, backoff: 3, maxDelay: 6h }
    # A redirect does not fail the call, and is no delivery either.
    repeat: { until: output.status < 300, max: 1 }
outputs: { pages: "${{ size(steps.pages.output) }}", tickets: "${{ size(steps.subjects.output) }}" }
