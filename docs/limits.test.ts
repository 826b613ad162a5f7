import { readFileSync } from "node:fs";
import { maxHeaderSize } from "node:http";
import { expect, test } from "vitest";
import * as certificates from "../access/certificates.ts";
import * as directory from "../access/directory.ts";
import * as endedTokens from "../access/ended-tokens.ts";
import * as trustedProxies from "../access/trusted-proxies.ts";
import * as verifier from "../access/workloads/verifier.ts";
import * as generate from "../bindings/generate/index.ts";
import * as typescriptMessages from "../bindings/typescript/messages.ts";
import * as toolbox from "../bindings/typescript/toolbox.ts";
import * as serve from "../cli/commands/serve.ts";
import * as mcpForwarder from "../cli/exec/mcp-forwarder.ts";
import * as execSession from "../cli/exec/session.ts";
import * as confirmer from "../confirm/confirmer.ts";
import * as questionStore from "../confirm/question-store.ts";
import * as modulePackage from "../files/module-package.ts";
import * as textFile from "../files/text-file.ts";
import * as yamlOutline from "../files/yaml-outline.ts";
import * as grant from "../gateway/credentials/grant.ts";
import * as hostCertificates from "../gateway/credentials/host-certificates.ts";
import * as sigv4 from "../gateway/credentials/sigv4.ts";
import * as tokenEndpoint from "../gateway/credentials/token-endpoint.ts";
import * as standardWebhooks from "../gateway/credentials/types/standard-webhooks.ts";
import * as http2Transport from "../gateway/http/http2-transport.ts";
import * as breakers from "../gateway/limits/breakers.ts";
import * as limit from "../gateway/limits/limit.ts";
import * as limiter from "../gateway/limits/limiter.ts";
import * as refusalPace from "../gateway/limits/refusal-pace.ts";
import * as registry from "../gateway/limits/registry.ts";
import * as socketBudget from "../gateway/limits/socket-budget.ts";
import * as timeouts from "../gateway/limits/timeouts.ts";
import * as listenerConnection from "../gateway/listener/connection.ts";
import * as http1Connection from "../gateway/listener/http1-connection.ts";
import * as http2Connection from "../gateway/listener/http2-connection.ts";
import * as listener from "../gateway/listener/listener.ts";
import * as queue from "../gateway/listener/queue.ts";
import * as listenerRequestBody from "../gateway/listener/request-body.ts";
import * as requestParser from "../gateway/listener/request-parser.ts";
import * as delivery from "../gateway/mail/delivery.ts";
import * as sessions from "../gateway/mail/sessions.ts";
import * as codings from "../gateway/masking/codings.ts";
import * as compressedReply from "../gateway/masking/compressed-reply.ts";
import * as grpcMessages from "../gateway/masking/grpc-messages.ts";
import * as remoteServer from "../gateway/mcp/remote-server.ts";
import * as mcpSession from "../gateway/mcp/session.ts";
import * as judge from "../gateway/models/judge.ts";
import * as modelsRequestBody from "../gateway/models/request-body.ts";
import * as requestState from "../gateway/models/state/request-state.ts";
import * as fallbacks from "../gateway/models/unified/fallbacks.ts";
import * as listing from "../gateway/models/unified/listing.ts";
import * as bodyBuffer from "../gateway/pipeline/body-buffer.ts";
import * as pipelineFetch from "../gateway/pipeline/fetch.ts";
import * as formToken from "../gateway/pipeline/form-token.ts";
import * as intercept from "../gateway/pipeline/intercept.ts";
import * as secretStages from "../gateway/pipeline/secrets.ts";
import * as policyConnection from "../gateway/policy/connection.ts";
import * as relayTokens from "../gateway/policy/relay-tokens.ts";
import * as rpcIssuerKeys from "../gateway/rpc/issuer-keys.ts";
import * as loginFlow from "../gateway/rpc/login/flow.ts";
import * as downloads from "../gateway/rpc/registries/downloads.ts";
import * as secretSource from "../gateway/secret-managers/secret-source.ts";
import * as connectionEvents from "../gateway/telemetry/connection-events.ts";
import * as records from "../gateway/telemetry/records.ts";
import * as http2Session from "../gateway/upstream/http2-session.ts";
import * as http2Transfer from "../gateway/upstream/http2-transfer.ts";
import * as http2Upload from "../gateway/upstream/http2-upload.ts";
import * as pool from "../gateway/upstream/pool.ts";
import * as pooledConnection from "../gateway/upstream/pooled-connection.ts";
import * as transfer from "../gateway/upstream/transfer.ts";
import * as conversation from "../host/agents/conversation.ts";
import * as definitions from "../host/agents/definitions.ts";
import * as agentsMessages from "../host/agents/messages.ts";
import * as service from "../host/agents/service.ts";
import * as turn from "../host/agents/turn.ts";
import * as bodyBudget from "../host/api/body-budget.ts";
import * as maintenance from "../host/api/routes/maintenance.ts";
import * as routesTools from "../host/api/routes/tools.ts";
import * as apiServer from "../host/api/server.ts";
import * as sockets from "../host/api/sockets.ts";
import * as webhookBodies from "../host/api/webhook-bodies.ts";
import * as approvalList from "../host/core/approvals/approvals.ts";
import * as heldRequests from "../host/core/approvals/held-requests.ts";
import * as requests from "../host/core/approvals/requests.ts";
import * as issuerKeys from "../host/core/auth/issuer-keys.ts";
import * as calls from "../host/core/calls/calls.ts";
import * as check from "../host/core/calls/check.ts";
import * as catalog from "../host/core/catalog/catalog.ts";
import * as customVersions from "../host/core/catalog/custom-versions.ts";
import * as openApiSchemas from "../host/core/openapi/schemas.ts";
import * as execTokens from "../host/core/resources/exec-tokens.ts";
import * as store from "../host/core/store/store.ts";
import * as dispatcher from "../host/events/dispatcher.ts";
import * as dependenciesArchives from "../host/installer/dependencies/archives.ts";
import * as lockFile from "../host/installer/dependencies/lock-file.ts";
import * as markers from "../host/installer/dependencies/markers.ts";
import * as registries from "../host/installer/dependencies/registries.ts";
import * as installerPackage from "../host/installer/package.ts";
import * as mcpServer from "../host/mcp/server.ts";
import * as backlog from "../host/notify/backlog.ts";
import * as notifier from "../host/notify/notifier.ts";
import * as noticeSender from "../host/notify/sender.ts";
import * as wording from "../host/notify/wording.ts";
import * as exportFeed from "../host/observability/export/feed.ts";
import * as exportPayload from "../host/observability/export/payload.ts";
import * as exportReceiver from "../host/observability/export/receiver.ts";
import * as refusals from "../host/observability/logs/refusals.ts";
import * as daySums from "../host/observability/usage/day-sums.ts";
import * as waitingApprovals from "../host/observability/waiting-approvals.ts";
import * as connectionLogins from "../host/sign-in/connection-logins.ts";
import * as people from "../host/sign-in/people.ts";
import * as provider from "../host/sign-in/provider.ts";
import * as tickets from "../host/sign-in/tickets.ts";
import * as expression from "../host/workflows/language/expression.ts";
import * as functions from "../host/workflows/language/functions.ts";
import * as template from "../host/workflows/language/template.ts";
import * as expressionWatchdog from "../host/workflows/language/watchdog.ts";
import * as context from "../host/workflows/runs/context.ts";
import * as graph from "../host/workflows/runs/graph.ts";
import * as runsRetry from "../host/workflows/runs/retry.ts";
import * as scheduler from "../host/workflows/runs/scheduler.ts";
import * as toolSteps from "../host/workflows/runs/tool-steps.ts";
import * as values from "../host/workflows/runs/values.ts";
import * as view from "../host/workflows/runs/view.ts";
import * as waitingSteps from "../host/workflows/runs/waiting-steps.ts";
import * as library from "../host/workflows/versions/library.ts";
import * as versions from "../host/workflows/versions/versions.ts";
import * as workflows from "../host/workflows/workflows.ts";
import * as blocks from "../mesh/blocks.ts";
import * as gatewayAddresses from "../mesh/gateway-addresses.ts";
import * as mesh from "../mesh/mesh.ts";
import * as natsMesh from "../mesh/nats/open.ts";
import * as rpcServer from "../mesh/nats/rpc-server.ts";
import * as intake from "../mesh/outbox/intake.ts";
import * as outbox from "../mesh/outbox.ts";
import * as rules from "../mesh/rules.ts";
import * as callLimiter from "../module-rpc/call-limiter.ts";
import * as toolList from "../module-rpc/mcp/tool-list.ts";
import * as agent from "../modules-builtin/agent/index.ts";
import * as beneath from "../modules-builtin/files/beneath.ts";
import * as contents from "../modules-builtin/files/contents.ts";
import * as folders from "../modules-builtin/files/folders.ts";
import * as http from "../modules-builtin/http/index.ts";
import * as request from "../modules-builtin/mail/request.ts";
import * as memory from "../modules-builtin/memory/index.ts";
import * as namespace from "../modules-builtin/memory/namespace.ts";
import * as modules from "../modules-builtin/modules/index.ts";
import * as folder from "../modules-builtin/skills/folder.ts";
import * as team from "../modules-builtin/team/team.ts";
import * as resolver from "../netguard/resolver.ts";
import * as tls from "../netguard/tls.ts";
import * as codeArchives from "../node-agent/code/archives.ts";
import * as hideFromGit from "../node-agent/exec/hide-from-git.ts";
import * as execPlan from "../node-agent/exec/plan.ts";
import * as survey from "../node-agent/exec/survey.ts";
import * as execView from "../node-agent/exec/view.ts";
import * as pipes from "../node-agent/mcp/pipes.ts";
import * as moduleLog from "../node-agent/module-log.ts";
import * as moduleProcess from "../node-agent/module-process.ts";
import * as relay from "../node-agent/network/relay.ts";
import * as programs from "../node-agent/programs.ts";
import * as supervisor from "../node-agent/supervisor.ts";
import * as supervisors from "../node-agent/supervisors.ts";
import * as trials from "../node-agent/trials.ts";
import * as proxyProtocol from "../platform/proxy-protocol.ts";
import * as socketLimit from "../platform/socket-limit.ts";
import * as agentSpec from "../proto/agent/spec.ts";
import * as admin from "../proto/api/admin.ts";
import * as approvals from "../proto/api/approvals.ts";
import * as history from "../proto/api/history.ts";
import * as paging from "../proto/api/paging.ts";
import * as apiTools from "../proto/api/tools.ts";
import * as approvers from "../proto/config/approvers.ts";
import * as ca from "../proto/config/ca.ts";
import * as caller from "../proto/config/caller.ts";
import * as configConnection from "../proto/config/connection.ts";
import * as credentials from "../proto/config/credentials.ts";
import * as identities from "../proto/config/identities.ts";
import * as issuers from "../proto/config/issuers.ts";
import * as mail from "../proto/config/mail.ts";
import * as manifest from "../proto/config/manifest.ts";
import * as notify from "../proto/config/notify.ts";
import * as settings from "../proto/config/settings.ts";
import * as builtInEvents from "../proto/events.ts";
import * as execApi from "../proto/exec/api.ts";
import * as fields from "../proto/fields.ts";
import * as protoJson from "../proto/json.ts";
import * as modelsAlias from "../proto/models/alias.ts";
import * as modelsSpec from "../proto/models/spec.ts";
import * as frames from "../proto/module/frames.ts";
import * as moduleJson from "../proto/module/json.ts";
import * as moduleMcpServer from "../proto/module/mcp-server.ts";
import * as openapi from "../proto/module/openapi.ts";
import * as parseDeclaration from "../proto/module/parse-declaration.ts";
import * as progress from "../proto/module/progress.ts";
import * as runtimes from "../proto/module/runtimes.ts";
import * as moduleSpec from "../proto/module/spec.ts";
import * as trial from "../proto/module/trial.ts";
import * as wire from "../proto/module/wire.ts";
import * as exportSpec from "../proto/telemetry/export.ts";
import { DAY, GiB, HOUR, KiB, MINUTE, MiB, parseDuration as ms, SECOND } from "../proto/units.ts";
import * as format from "../proto/workflow/format.ts";
import * as workers from "../server/gateway/workers.ts";
import * as lifecycle from "../server/lifecycle.ts";
import * as log from "../server/log.ts";
import * as metricsListener from "../server/metrics-listener.ts";
import * as tracer from "../tracing/tracer.ts";

/** The largest count for which the schema accepts `valueFor(count)`. */
function most(schema, valueFor): number {
  const accepts = (count: number): boolean => schema.safeParse(valueFor(count)).success;
  let [accepted, refused] = [0, 2 ** 17];
  while (refused - accepted > 1) {
    const count = (accepted + refused) / 2;
    if (accepts(count)) accepted = count;
    else refused = count;
  }
  return accepted;
}

/** For one figure that two constants must share. */
const same = (one: number, other: number) => (one === other ? one : [one, other]);
const text = (length: number): string => "x".repeat(length);
const pageOf = (limit: number) => ({ limit });
const workflowWith = (step: object) => ({ name: "w", steps: { a: step } });
const defaults = settings.Settings.parse({});

/** The figures of each row of limits.md in order, by its first cell, as the code has them. */
const IN_CODE = {
  "A KB is": [KiB, MiB],

  // Limits that you set
  "limits.queue": [limit.DEFAULT_QUEUE_MS],
  "limits.connect": [timeouts.DEFAULT_CONNECT_MS],
  "limits.timeout": [timeouts.DEFAULT_HEADERS_MS],
  "limits.idle": [timeouts.DEFAULT_IDLE_MS],
  "A mail connection's limits": [policyConnection.MAIL_LIMITS.concurrency, ms(policyConnection.MAIL_LIMITS.queue)],
  breaker: [breakers.DEFAULT_FAILURES, breakers.DEFAULT_PAUSE_MS],
  maxOpenRequests: [defaults.maxOpenRequests],
  "maxWait, the wait for a gateway's CPU": [defaults.maxWait],
  "maxStale, the time since the configuration was last checked": [defaults.maxStale],
  "drain, the time to finish after SIGTERM": [defaults.drain],
  "log.retention.age, for each log": [defaults.log.retention.age],
  "log.retention.size, for each log": [defaults.log.retention.size],
  "runs.retention, for ended runs and unused conversations": [defaults.runs.retention],
  "sessions.life": [defaults.sessions.life],
  "approvals.hold": [confirmer.DEFAULT_HOLD_MS],
  "approvals.expires": [questionStore.DEFAULT_EXPIRY_MS],
  "A tool call's timeout": [ms(routesTools.DEFAULT_TIMEOUT), ms(mcpServer.DEFAULT_TIMEOUT)],
  "A module's concurrency, which the module declares": [toolbox.DEFAULT_CONCURRENCY],
  "A module's limits.memory": [moduleSpec.DEFAULT_MODULE_LIMITS.memoryBytes],
  "A module's limits.scratch": [moduleSpec.DEFAULT_MODULE_LIMITS.scratchBytes],
  "A module's limits.processes": [moduleSpec.DEFAULT_MODULE_LIMITS.processes],
  "A module's limits.openFiles": [moduleSpec.DEFAULT_MODULE_LIMITS.openFiles],
  "A module's limits.idle": [moduleSpec.DEFAULT_MODULE_LIMITS.idleMs],
  "mail.attempts": [delivery.DEFAULT_ATTEMPTS, most(mail.MailRules, (attempts) => ({ attempts }))],
  "A tool step's timeout": [toolSteps.DEFAULT_TIMEOUT_MS],
  "A step's retry.attempts": [most(format.WorkflowFile, (attempts) => workflowWith({ retry: { attempts } }))],
  "A step's repeat.max": [format.DEFAULT_MAX_ROUNDS, format.MAX_ROUNDS],
  "The concurrency of a forEach": [
    graph.DEFAULT_CONCURRENCY,
    most(format.WorkflowFile, (concurrency) => workflowWith({ concurrency })),
  ],
  "An agent's limits.steps, for one turn": [
    agentSpec.DEFAULT_LIMITS.steps,
    most(agentSpec.AgentSpec, (steps) => ({ model: "ai/small", limits: { steps } })),
  ],
  "An agent's limits.tokens, for one turn": [agentSpec.DEFAULT_LIMITS.tokens],
  "An agent's limits.time, for one turn": [ms(agentSpec.DEFAULT_LIMITS.time)],
  "--workers": [serve.DEFAULT_WORKERS, workers.MAX_WORKERS],

  // Configuration
  "pcx.yaml, or a file that it names": [textFile.MAX_FILE_BYTES, yamlOutline.MAX_VALUES],
  "A list of rights, rules or ranges": [fields.MAX_LIST_ITEMS],
  "A name": [most(fields.Name, text)],
  "A model's name": [modelsSpec.MAX_MODEL_NAME_LENGTH],
  "A URL": [most(fields.BaseUrl, (length) => "https://a.test/".padEnd(length, "x"))],
  "A secret": [credentials.MAX_SECRET_LENGTH],
  "The certificates of your own CA": [ca.MAX_CA_LENGTH],
  "A caller's token": [most(caller.Token, (length) => text(length).padEnd(20, "x"))],
  "A token's label": [admin.MAX_TOKEN_LABEL_LENGTH],
  "One caller's tokens in the file": [manifest.MAX_TOKENS_IN_FILE],
  "A connection's headers": [configConnection.MAX_FIXED_HEADERS],
  "Budgets in one list": [modelsSpec.MAX_BUDGETS],
  "The models of one alias": [modelsSpec.MAX_FALLBACKS],
  "A model's weight in an alias": [modelsAlias.MAX_WEIGHT],
  "A provider's prices": [modelsSpec.MAX_PRICES],
  "Name servers": [most(settings.Settings, (count) => ({ dns: { servers: Array(count).fill("127.0.0.1") } }))],
  "NATS servers": [most(settings.Settings, (count) => ({ nats: { servers: Array(count).fill("a.test") } }))],
  "A timeout or other wait": [most(fields.Wait, (days) => `${days}d`) * DAY],
  "Any other duration": [most(fields.Duration, (days) => `${days}d`) * DAY],

  // Gateway
  "A request's URL and headers": [requestParser.MAX_HEADER_BYTES],
  "The time to send a request's headers": [http1Connection.HEAD_TIMEOUT_MS],
  "A load balancer's PROXY header": [proxyProtocol.MAX_HEADER_BYTES, proxyProtocol.HEADER_TIMEOUT_MS],
  "Addresses that are read from X-Forwarded-For": [trustedProxies.MAX_HOPS],
  "A chunk's extensions, or a request's trailers": [requestParser.MAX_FRAMING_BYTES],
  "Pipelined requests on one socket": [http1Connection.MAX_PIPELINED],
  "The headers of an upstream's reply": [pooledConnection.MAX_REPLY_HEADER_BYTES],
  "A limit that is exact across gateways": [limit.MAX_EXACT_CONCURRENCY, limit.MAX_EXACT_PER_SECOND],
  "Requests that wait for one limit": [limiter.MAX_WAITING],
  "Requests queued for the CPU": [queue.MAX_WAITING],
  "Refusals that are held back": [refusalPace.MAX_HELD, refusalPace.MAX_HOLD_MS],
  "Limits in use, counting each host under perHost": [registry.MAX_LIMITERS],
  "Sockets from callers": [listener.MAX_SOCKETS],
  "The time that a caller's socket may be idle": [listenerConnection.IDLE_TIMEOUT_MS],
  "Descriptors that are kept back from sockets": [
    socketBudget.RESERVE_SHARE,
    socketBudget.MIN_RESERVE,
    socketBudget.MAX_RESERVE,
  ],
  "Open requests, whatever maxOpenRequests says": [socketBudget.REQUESTS_PER_SOCKET],
  "Dials in progress to one upstream": [pool.FIRST_DIALS, pool.MIN_DIALS, pool.MAX_DIALS],
  "The wait for a reply to a read whose caller has left": [
    transfer.ABANDONED_GRACE_MS,
    transfer.ABANDONED_GRACE_IN_BACKLOG_MS,
  ],
  "Idle upstream sockets": [pool.MAX_IDLE_PER_POOL, pool.MAX_IDLE],
  "The time that an upstream socket may be idle": [pooledConnection.KEEP_ALIVE_MS],
  "The age of an upstream socket or mail session": [same(pooledConnection.MAX_SOCKET_AGE_MS, sessions.MAX_AGE_MS)],
  "DNS lookups in flight": [resolver.MAX_LOOKUPS_IN_FLIGHT],
  "A request body that can be sent again": [listenerRequestBody.MAX_WHOLE_BODY_BYTES],
  "Memory for all bodies that are held whole": [bodyBuffer.SHARE_OF_MEMORY, bodyBuffer.MAX_BUDGET_BYTES],
  "A body that is hashed for AWS": [sigv4.MAX_HASHED_BYTES],
  "A body that is signed as a webhook": [standardWebhooks.MAX_SIGNED_BYTES],
  "A form from which the caller's token is removed": [formToken.MAX_EDITED_BYTES],
  "The start of a compressed reply, in which a secret can be masked": [
    compressedReply.MAX_GATHERED_BYTES,
    compressedReply.MAX_HOLD_MS,
  ],
  "Compressed bytes that are held back because they end in part of a secret": [compressedReply.MAX_QUARANTINED_BYTES],
  "Content codings on a reply that is scanned": [codings.MAX_CODINGS],
  "The TLS handshake in an intercepted tunnel": [http1Connection.HEAD_TIMEOUT_MS],
  "The life of an intercepted tunnel": [intercept.CLOSE_BEFORE_EXPIRY_MS],
  "The wait for a host to make the CA": [hostCertificates.WAIT_FOR_CA_MS],
  "The life of the CA that pcx makes": [certificates.CA_LIFE_MS],
  "The wait for a token endpoint": [tokenEndpoint.MAX_WAIT_MS],
  "A token that it gives": [grant.MAX_TOKEN_LENGTH],
  "The wait for a secret manager": [secretSource.FETCH_TIMEOUT_MS],
  "An upstream's refusal, held while pcx looks for a newer secret": [
    secretStages.MAX_HELD_REFUSAL_BYTES,
    secretSource.MAX_EARLY_WAIT_MS,
  ],
  "The time between such looks, for the whole fleet": [secretSource.BETWEEN_EARLY_LOOKS_MS],
  "Such a look's wait for NATS or for another gateway": [secretSource.MAX_FLEET_WAIT_MS],
  "The pause after a secret manager fails": [secretSource.QUIET_AFTER_FAILURE_MS],
  "A request's body that is kept for sending with a newer secret": [secretStages.MAX_KEPT_BODY_BYTES],
  "A request to a model": [modelsRequestBody.MAX_BODY_BYTES],
  "Models that one request names, under a models list or a budget": [judge.MAX_NAMED_MODELS],
  "Stored objects that one model call names": [requestState.MAX_STORED_IDS],
  "Rate-limited models that a worker passes over": [fallbacks.MAX_COOLDOWNS, fallbacks.MAX_COOLDOWN_MS],
  "A model's whole reply, or one event of a stream": [modelsRequestBody.MAX_BODY_BYTES],
  "Providers that /v1/models asks": [listing.MAX_PROVIDERS_ASKED, listing.WAIT_MS],

  // Held requests
  "A body or a tool's arguments that a person must confirm": [questionStore.MAX_BODY_BYTES],
  "A caller's open questions, for the whole fleet": [questionStore.MAX_OPEN_QUESTIONS],
  "A caller's requests that are held at once": [confirmer.MAX_HELD],
  "The time for which a yes or a no counts": [questionStore.MAX_ANSWER_LIFE_MS],
  "A held body in a list of approvals": [heldRequests.MAX_LISTED_BODY_LENGTH],
  "One list of approvers": [approvers.MAX_APPROVERS],

  // HTTP/2
  "Open streams on a caller's socket": [http2Connection.MAX_STREAMS],
  "Streams that a caller resets, on one socket": [http2Connection.MAX_RESETS],
  "Refused streams in a row, or malformed frames in all, on a caller's socket": [http2Connection.MAX_VIOLATIONS],
  "The time for a caller to take the end of a reply": [
    listenerConnection.IDLE_TIMEOUT_MS,
    http2Connection.UNTAKEN_REFUSAL_MS,
  ],
  "Header fields in a request or a reply": [http2Transport.MAX_HEADER_FIELDS],
  "Bytes of one stream that wait for its reader": [http2Transport.STREAM_WINDOW_BYTES],
  "Open streams on an upstream socket": [http2Session.MAX_STREAMS_PER_SESSION],
  "Streams that pcx resets, on one upstream socket": [http2Session.MAX_RESETS_PER_SESSION],
  "The time that an upstream socket may leave all its new streams unanswered": [http2Session.MAX_SILENCE_MS],
  "The time that an upstream socket may have no stream": [http2Session.SESSION_IDLE_MS],
  "Times that an upstream may refuse one request's stream": [http2Transfer.MAX_REFUSALS],
  "The start of a streamed body, which is kept for sending again": [http2Upload.MAX_KEPT_BYTES],
  "A compressed gRPC message that is scanned, before or after decoding": [grpcMessages.MAX_COMPRESSED_MESSAGE_BYTES],

  // API and signing in
  "An API request's URL and headers": [maxHeaderSize],
  "The time to send a whole API request, including a backup": [apiServer.REQUEST_TIMEOUT_MS],
  "An API request's body": [apiServer.MAX_BODY_BYTES, apiServer.MAX_OPEN_BODY_BYTES],
  "A body for tools, workflows, modules or MCP": [moduleJson.MAX_MESSAGE_BYTES],
  "A body for /apply": [mesh.MAX_COMMIT_BYTES],
  "A backup that is sent to a host": [maintenance.MAX_UPLOAD_BYTES],
  "A webhook's body": [webhookBodies.MAX_WEBHOOK_BYTES],
  "All webhook bodies that are arriving": [webhookBodies.MAX_HELD_BYTES],
  "Large bodies in open API requests": [bodyBudget.MAX_UNCOUNTED_BYTES, bodyBudget.MAX_BYTES_IN_FLIGHT],
  "API requests that wait for that room": [bodyBudget.MAX_WAITING, bodyBudget.MAX_WAIT_MS],
  "Sockets on the admin port": [sockets.SHARE_OF_DESCRIPTORS, sockets.MAX_SOCKETS],
  "Sockets on the metrics port": [metricsListener.MAX_SOCKETS],
  "Sockets with an open request, on either port": [socketLimit.BUSY_SHARE],
  "A page of a list": [most(paging.PageQuery, pageOf)],
  "A page of commits": [most(history.HistoryQuery, pageOf)],
  "A page of log records": [most(admin.LogQuery, pageOf)],
  "An idempotency key": [most(apiTools.CallQuery, (length) => ({ idempotencyKey: text(length) }))],
  "A decision's comment": [most(approvals.Decision, (length) => ({ comment: text(length) }))],
  "Changes to the configuration that wait their turn": [store.MAX_WAITING_CHANGES],
  "Attempts at one change, while other hosts commit first": [store.MAX_ATTEMPTS],
  "Sums of usage in one reply": [daySums.MAX_SUMS],
  "People from OpenID Connect, in all": [people.MAX_PEOPLE],
  "Sign-ins that wait for the identity provider": [provider.MAX_OPEN_REQUESTS],
  "The wait for each reply while a login is discovered and registered": [loginFlow.MAX_WAIT_MS],
  "The time to finish a connection's login": [connectionLogins.LOGIN_LIFE_MS],
  "One person's sessions, sign-in links, or unfinished logins of connections": [tickets.MAX_TICKETS_EACH],

  // Workload identity
  "A JWT": [verifier.MAX_JWT_BYTES],
  "A subject, or a pattern for one": [identities.MAX_SUBJECT_LENGTH],
  "One caller's identities": [identities.MAX_IDENTITIES],
  "One issuer's keys": [issuers.MAX_KEYS],
  "How far an issuer's clock may be ahead": [verifier.CLOCK_SKEW_MS],
  "New JWTs that wait to be verified": [verifier.MAX_WAITING_PER_CLIENT, verifier.MAX_WAITING],
  "The wait for a key that is not known yet": [verifier.WAIT_FOR_KEYS_MS],
  "Fetches that unknown keys cause": [verifier.ASK_FOR_KEYS_EVERY_MS, issuerKeys.MIN_INTERVAL_MS],
  "The age of an issuer's keys": [issuerKeys.REFRESH_MS],
  "The wait for an issuer's reply": [rpcIssuerKeys.MAX_WAIT_MS],

  // Calls and modules
  "A call's arguments, or its reply": [moduleJson.MAX_MESSAGE_BYTES, contents.MAX_READ_BYTES],
  "Nesting in a call's arguments": [calls.MAX_INPUT_LEVELS],
  "Nesting of protobuf messages": [typescriptMessages.MAX_DEPTH],
  "An integer in JSON that becomes a bigint": [protoJson.MAX_BIGINT_DIGITS],
  "Calls within calls": [check.MAX_DEPTH],
  "Open calls on a host": [calls.MAX_OPEN_CALLS],
  "Open calls that one call has made": [wire.MAX_OPEN_CALLBACKS],
  "Calls that wait for one module": [callLimiter.MAX_WAITING_CALLS, supervisor.MAX_OPEN_INPUT_CHARACTERS],
  "Modules on a node": [supervisors.MAX_MODULES],
  "The time for a module to start": [moduleProcess.START_TIMEOUT_MS],
  "The time for a module to answer a cancellation": [moduleProcess.CANCEL_TIMEOUT_MS],
  "A message from a module or MCP server": [frames.MAX_FRAME_BYTES],
  "Input that a module or MCP server leaves unread": [same(moduleProcess.MAX_UNREAD_BYTES, pipes.MAX_UNREAD_BYTES)],
  "A module's log": [moduleLog.BYTES_PER_SECOND, moduleLog.BURST_BYTES, moduleLog.LINE_COST_BYTES],
  "One line of a module's log": [moduleLog.MAX_LINE_CHARACTERS],
  "The log of a call, or of one attempt at a step": [
    same(wire.MAX_REPLY_LOG_LINES, toolSteps.MAX_LOG_LINES),
    same(wire.MAX_REPLY_LOG_CHARACTERS, toolSteps.MAX_LOG_CHARACTERS),
  ],
  "Programs that a module runs at once": [programs.MAX_PROGRAMS_AT_ONCE],
  "The output of one such program": [programs.MAX_OUTPUT_BYTES],
  "A module's network connections": [relay.MAX_SOCKETS],
  "A module's declaration": [
    parseDeclaration.MAX_DECLARATION_BYTES,
    parseDeclaration.MAX_LIST_LENGTH,
    parseDeclaration.MAX_DESCRIPTION_LENGTH,
  ],
  "The tools of an OpenAPI module": [openapi.MAX_OPERATIONS, parseDeclaration.MAX_DECLARATION_BYTES],
  "One schema of such a tool": [openApiSchemas.MAX_SCHEMA_NODES],
  "Progress reports in one MCP call": [progress.MAX_PROGRESS_REPORTS],
  "The message of a progress report": [progress.MAX_MESSAGE_LENGTH],
  "An MCP server's list of tools": [toolList.MAX_LIST_CHARACTERS, toolList.MAX_PAGES],
  "The time for a remote MCP server's handshake, and again for its list": [mcpSession.MAX_WAIT_MS],
  "The age of a remote MCP server's list": [moduleMcpServer.LIST_LIFE_MS],
  "A remote MCP server's reply": [pipelineFetch.MAX_REPLY_BYTES],
  "Sessions with one remote MCP server, on each gateway worker": [
    remoteServer.MAX_SESSIONS,
    remoteServer.SESSION_IDLE_MS,
  ],

  // Packages
  "A module's folder": [
    modulePackage.MAX_PACKED_BYTES,
    modulePackage.MAX_UNPACKED_BYTES,
    modulePackage.MAX_PACKAGE_FILES,
  ],
  "A module's proto/ folder": [generate.MAX_PROTO_BYTES],
  "A lock file": [lockFile.MAX_LOCK_BYTES],
  "A path in a module's folder": [installerPackage.MAX_PATH_CHARACTERS],
  "An environment marker in a lock file": [markers.MAX_MARKER_CHARACTERS],
  "The archives of a module's dependencies": [
    runtimes.MAX_DEPENDENCIES,
    downloads.MAX_DOWNLOAD_BYTES,
    registries.MAX_INSTALL_BYTES,
  ],
  "A module's dependencies, unpacked": [codeArchives.MAX_BYTES, codeArchives.MAX_FILES],
  "One npm package, or one file of a wheel, unpacked": [
    same(codeArchives.MAX_HELD_BYTES, dependenciesArchives.MAX_TAR_BYTES),
  ],
  "Installs that run at once on a host": [modules.RUNNING_AT_ONCE],
  "Installs that run or wait on a host": [modules.OPEN_AT_ONCE],
  "Trial runs at once on a node": [trials.MAX_AT_ONCE],
  "The time of one trial run": [trial.TRIAL_MS],
  "A workspace's custom modules": [customVersions.MAX_MODULES_IN_WORKSPACE],
  "Approved versions of one custom module": [customVersions.KEPT_APPROVED_VERSIONS],

  // Built-in tools
  "A reply to http.request or models.chat": [pipelineFetch.MAX_REPLY_BYTES],
  "Redirects that http.request follows": [http.MAX_REDIRECTS],
  "One mail": [request.MAX_ADDRESSES, request.MAX_ATTACHMENTS, request.MAX_HEADERS],
  "A mail's subject, or one of its headers": [request.MAX_LINE_LENGTH],
  "An attachment's name": [request.MAX_FILENAME_LENGTH],
  "A mail address": [mail.MAX_ADDRESS_BYTES],
  "A memory key": [namespace.MAX_KEY_BYTES],
  "A search of memory": [memory.MAX_WORDS],
  "A memory value, or a board's task or comment": [mesh.MAX_STATE_VALUE_BYTES],
  "A page of memory or of a board": [namespace.MAX_PAGE, namespace.MAX_PAGE_BYTES, namespace.MAX_SCANNED],
  "A skill": [folder.MAX_FILES, folder.MAX_FILE_BYTES],
  "One files.read": [contents.MAX_READ_BYTES],
  "Links in a file's path": [beneath.MAX_LINKS],
  "One files.list": [folders.MAX_ENTRIES],
  "One files.search": [folders.MAX_MATCHES],

  // Workflows
  "A workflow's file": [
    format.MAX_SOURCE_BYTES,
    format.MAX_STEPS,
    template.MAX_NODES,
    most(format.WorkflowFile, (count) => ({ ...workflowWith({}), on: Array(count).fill({}) })),
  ],
  "An expression's text": [expression.MAX_LENGTH],
  "Choices in within": [format.MAX_CHOICES],
  "The time to evaluate an expression": [expressionWatchdog.TIME_LIMIT_MS],
  "A list in an expression": [functions.MAX_LIST_LENGTH],
  "A forEach": [format.MAX_ITEMS],
  "The wait that a step grants to Retry-After": [runsRetry.MAX_RETRY_AFTER_MS],
  "The time for which a step trusts an idempotency header after a lost reply": [runsRetry.KEY_LIFE_MS],
  "A decision's question": [waitingSteps.MAX_QUESTION_LENGTH],
  "A step's input or output": [moduleJson.MAX_MESSAGE_BYTES],
  "All that one run stores": [context.MAX_RUN_BYTES],
  "Runs that start each other, in any way": [format.MAX_NESTING],
  "Signals of one name that a run has not yet taken": [waitingSteps.MAX_UNTAKEN_SIGNALS],
  "Runs that callers and webhooks are starting at once": [workflows.MAX_STARTING],
  "The wait for which those starts keep their order": [workflows.IN_ORDER_FOR_MS],
  "Starts that wait": [workflows.MAX_WAITING, workflows.MAX_WAIT_MS],
  "Open runs on a host": [scheduler.MAX_OPEN_RUNS],
  "Large values in one reply about a run": [values.INLINE_CHARACTERS, view.REPLY_BYTES],
  "Earlier versions of a workflow that are listed": [versions.LISTED_VERSIONS],
  "Waiting questions of one kind that are listed oldest first": [approvalList.MAX_ORDERED],
  "Approval requests that are kept for one subject": [requests.KEPT_REQUESTS],

  // Events and notices
  "A workspace's notify rules": [notify.MAX_NOTIFY_RULES, notify.MAX_NOTIFY_RECIPIENTS, notify.MAX_NOTIFY_PATH_LENGTH],
  "Notices that a rule sends": [noticeSender.NOTICE_BURST, noticeSender.NOTICE_INTERVAL_MS],
  "Undelivered events of one name that a rule keeps": [backlog.MAX_KEPT_EVENTS, wording.MAX_LISTED_EVENTS],
  "An attempt to send a notice": [notifier.NOTICE_TIMEOUT_MS, ...Object.values(noticeSender.NOTICE_RETRY)],
  "A comment or a warning in an event": [builtInEvents.MAX_EVENT_TEXT_LENGTH],
  "connection.failing for one connection and cause": [connectionEvents.FAILING_ONCE_PER_MS],
  "The age of an event that waits to be handed out or to start a workflow, and of the record that it was handed out": [
    dispatcher.REMEMBERED_MS,
  ],
  "Waiting approvals that the metrics count in a workspace": [
    waitingApprovals.MAX_COUNTED_APPROVALS,
    waitingApprovals.COUNT_APPROVALS_EVERY_MS,
  ],

  // Agents
  "An agent's instructions": [agentSpec.MAX_INSTRUCTIONS_LENGTH],
  "An agent's skills": [agentSpec.MAX_SKILLS],
  "A message to an agent": [agent.MAX_MESSAGE_LENGTH],
  "A team's members": [team.MAX_MEMBERS],
  "A conversation": [conversation.MAX_BYTES],
  "A workspace's agents": [definitions.MAX_AGENTS],
  "Open turns on a host": [service.MAX_OPEN_TURNS],
  "Tool calls in one step": [turn.MAX_CALLS_IN_STEP],
  "Identical tool calls in a row": [turn.MAX_SAME_CALLS],
  "A call that a person must confirm": [turn.MAX_CONFIRMED_LENGTH],
  "Answers in a row that are cut short": [turn.MAX_CUT_ANSWERS],
  "A tool's result that the model reads": [agentsMessages.MAX_RESULT_LENGTH],
  "Tasks in one team.work": [team.MAX_TASKS],

  // pcx exec
  "Folders that are searched for keys": [survey.MAX_SURVEYED_FOLDERS],
  "Hidden files and folders": [execView.MAX_HIDDEN_PATHS],
  "Telling git to pass over hidden files, and undoing that": [hideFromGit.MAX_GIT_MS],
  "On older kernels, Unix sockets that a program has listened on and not removed": [execPlan.MAX_SOCKET_FILES],
  "Origins that are reached without the proxy variables": [execApi.MAX_EXEC_ORIGINS],
  "A program's open connections to the relay, and again to MCP": [relay.MAX_SOCKETS],
  "Addresses of gateways that a relay tries": [gatewayAddresses.MAX_OFFERED_ADDRESSES, relay.DIAL_TIMEOUT_MS],
  "A request's first line, at the relay": [relay.MAX_LINE_BYTES],
  "Bodies of a program's open MCP calls": [mcpForwarder.MAX_HELD_BYTES],
  "The life of a run's token": [execSession.TOKEN_LIFE_MS, execTokens.MAX_EXEC_TOKEN_LIFE_MS],
  "Live runs that one caller's token has started": [execTokens.MAX_RUNS_PER_TOKEN],
  "Tokens of runs that one caller makes, renews or ends, on each host": [execTokens.MAX_CHANGES_PER_MINUTE],
  "An expired token of a run": [execTokens.KEEP_EXPIRED_MS],
  "Refusals that are listed at the end": [execApi.MAX_LISTED_REFUSALS, refusals.MAX_READ_REFUSALS],

  // Storage and logs
  "A commit": [mesh.MAX_COMMIT_BYTES],
  "A message between processes": [mesh.MAX_REQUEST_BYTES],
  "A blob": [mesh.MAX_BLOB_BYTES],
  "A state key": [rules.MAX_KEY_BYTES],
  "A state value": [mesh.MAX_STATE_VALUE_BYTES],
  "Open requests from one sender, over NATS": [rpcServer.MAX_OPEN_REQUESTS, rpcServer.MAX_OPEN_BYTES],
  "The time that a stopping gateway or node still takes calls, on a NATS cluster": [natsMesh.LINGER_MS],
  "An outbox": [outbox.DEFAULT_MAX_BYTES],
  "A log record": [blocks.MAX_TEXT_BYTES],
  "Records of one log that wait for the disk": [intake.MAX_WAITING_BYTES],
  "A path in a log record": [records.MAX_LOGGED_PATH_LENGTH],
  "Revoked or expired tokens that one process records in a minute": [
    endedTokens.MAX_RECORDED_TOKENS,
    endedTokens.MAX_RECORDED_CLIENTS,
  ],
  "Exports of one workspace": [exportSpec.MAX_EXPORTS],
  "The records in one request of an export": [exportPayload.MAX_REQUEST_CHARACTERS],
  "Open requests for one log of an export": [exportFeed.MAX_OPEN_REQUESTS],
  "The wait for a receiver's reply": [exportReceiver.TIMEOUT_MS],
  "A receiver's Retry-After": [exportReceiver.MAX_RETRY_AFTER_MS],
  "Spans that wait for a collector": [tracer.MAX_QUEUED_SPANS],
  "A process's own log, while nothing reads it": [log.MAX_UNWRITTEN_LOG_BYTES],
  "Files that pcx up watches": [lifecycle.MAX_WATCHED_FILES],

  // Caches
  "Callers' tokens": [directory.MAX_CACHED_TOKENS],
  "Verified JWTs": [verifier.MAX_CACHED_BYTES],
  "Entries of the module catalog": [catalog.MAX_CACHED_ENTRIES],
  "Modules' relay tokens, on a gateway": [relayTokens.MAX_CACHED_TOKENS],
  "Certificates of intercepted hosts": [
    hostCertificates.MAX_CACHED_CERTIFICATES,
    certificates.HOST_CERTIFICATE_LIFE_MS,
  ],
  "DNS answers": [resolver.MAX_CACHED_ADDRESSES],
  "TLS sessions": [tls.MAX_SESSION_BYTES],
  Workflows: [library.CACHED_BYTES],
  "Waiting runs": [scheduler.IDLE_BYTES],
};

const UNITS = { KB: KiB, MB: MiB, GB: GiB, ms: 1, s: SECOND, min: MINUTE, h: HOUR, d: DAY, days: DAY };
const FIGURE = /(?<![\w,.]|HTTP[ /])(\d+(?:,\d{3})*(?:\.\d+)?)(?:(%)| ?(KB|MB|GB|ms|s|min|h|d|days)\b)?/g;

/** Each line that has figures, by a row's first cell or by the words that lead up to the first figure. */
function figuresIn(markdown: string): [string, number[]][] {
  const lines = markdown.replace(/\]\([^)]*\)|[[`]/g, "").split("\n");
  return lines.flatMap((line) => {
    const found = [...line.matchAll(FIGURE)];
    if (found.length === 0) return [];
    const figures = found.map(([, digits, percent, unit]) => {
      const amount = Number(digits.replaceAll(",", ""));
      return percent ? amount / 100 : amount * (UNITS[unit] ?? 1);
    });
    return [[(line.split("|")[1] ?? line.slice(0, found[0].index)).trim(), figures]];
  });
}

test("each figure of the limits page is the code's value for that place, and none goes unchecked", () => {
  // The last section holds measurements.
  const [limits] = readFileSync(new URL("limits.md", import.meta.url), "utf8").split("## Ten times");
  const onPage = figuresIn(limits);
  expect(Object.fromEntries(onPage)).toEqual(IN_CODE);
  expect(onPage, "two rows have the same first cell").toHaveLength(Object.keys(IN_CODE).length);
});
