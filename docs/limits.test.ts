import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { MAX_MESSAGE_BYTES } from "../proto/module/json.ts";
import * as units from "../proto/units.ts";

/** How a row of limits.md begins, and the constants whose values it must give. */
const ROWS = `
pcx.yaml, or a file: files/text-file MAX_FILE_BYTES, files/yaml-outline MAX_VALUES
A list: proto/fields MAX_LIST_ITEMS
A name: proto/models/spec MAX_MODEL_NAME_LENGTH
A secret: proto/config/credentials MAX_SECRET_LENGTH
A caller's: proto/config/manifest MAX_TOKENS_IN_FILE, proto/config/connection MAX_FIXED_HEADERS
Budgets; an alias's: proto/models/spec MAX_BUDGETS MAX_FALLBACKS MAX_PRICES
A request's: gateway/listener/request-parser MAX_HEADER_BYTES, gateway/listener/http1-connection HEAD_TIMEOUT_MS
A chunk's: gateway/listener/request-parser MAX_FRAMING_BYTES
Pipelined: gateway/listener/http1-connection MAX_PIPELINED
Dials: gateway/upstream/pool MIN_DIALS MAX_DIALS
Descriptors: gateway/limits/socket-budget MIN_RESERVE MAX_RESERVE
Memory for: gateway/pipeline/body-buffer MAX_BUDGET_BYTES
An upstream's: gateway/upstream/pooled-connection MAX_REPLY_HEADER_BYTES
Concurrency or: gateway/limits/limit MAX_EXACT_CONCURRENCY MAX_EXACT_PER_SECOND
Requests that wait: gateway/limits/limiter MAX_WAITING
Requests queued: gateway/listener/queue MAX_WAITING
[Refusals that: gateway/limits/refusal-pace MAX_HELD MAX_HOLD_MS
Limits in use: gateway/limits/registry MAX_LIMITERS
Callers' sockets: gateway/listener/listener MAX_SOCKETS, gateway/listener/http1-connection IDLE_TIMEOUT_MS
Idle upstream: gateway/upstream/pool MAX_IDLE_PER_POOL MAX_IDLE, gateway/upstream/pooled-connection KEEP_ALIVE_MS
The age: gateway/upstream/pooled-connection MAX_SOCKET_AGE_MS, gateway/mail/sessions MAX_AGE_MS
DNS lookups: netguard/resolver MAX_LOOKUPS_IN_FLIGHT
A body that can: gateway/listener/request-body MAX_WHOLE_BODY_BYTES
A body that is: gateway/credentials/sigv4 MAX_HASHED_BYTES
A form: gateway/pipeline/form-token MAX_EDITED_BYTES
The start of a compressed: gateway/masking/compressed-reply MAX_GATHERED_BYTES MAX_HOLD_MS
Compressed bytes that: gateway/masking/compressed-reply MAX_QUARANTINED_BYTES
Codings on: gateway/masking/codings MAX_CODINGS
The wait: gateway/credentials/token-endpoint MAX_WAIT_MS
A model request: gateway/models/request-body MAX_BODY_BYTES
Models that one request: gateway/models/judge MAX_NAMED_MODELS
A model's: gateway/models/request-body MAX_BODY_BYTES
Providers that /v1/models: gateway/models/unified/listing MAX_PROVIDERS_ASKED WAIT_MS
A body; one: host/api/server MAX_BODY_BYTES MAX_OPEN_BODY_BYTES
A body for tools: proto/module/json MAX_MESSAGE_BYTES, mesh/mesh MAX_COMMIT_BYTES
A backup: host/api/routes/maintenance MAX_UPLOAD_BYTES
A webhook's: host/api/webhook-bodies MAX_WEBHOOK_BYTES MAX_HELD_BYTES
Bodies of over: host/api/body-budget MAX_BYTES_IN_FLIGHT MAX_WAITING MAX_WAIT_MS
Sockets on the admin: host/api/sockets MAX_SOCKETS
Sockets on the metrics: server/metrics-listener MAX_SOCKETS
Changes that wait: host/core/store/store MAX_WAITING_CHANGES MAX_ATTEMPTS
Sums of usage: host/observability/usage/day-sums MAX_SUMS
People from OpenID: host/sign-in/people MAX_PEOPLE
Sign-ins that wait: host/sign-in/provider MAX_OPEN_REQUESTS
A person's: host/sign-in/tickets MAX_TICKETS_EACH
A call's arguments: proto/module/json MAX_MESSAGE_BYTES
Nesting in arguments: host/core/calls/calls MAX_INPUT_LEVELS, bindings/typescript/messages MAX_DEPTH
An integer in JSON: proto/json MAX_BIGINT_DIGITS
Calls within: host/core/calls/check MAX_DEPTH
Open calls: host/core/calls/calls MAX_OPEN_CALLS, proto/module/wire MAX_OPEN_CALLBACKS
Calls that wait: module-rpc/call-limiter MAX_WAITING_CALLS, node-agent/supervisor MAX_OPEN_INPUT_CHARACTERS
Modules on a node: node-agent/supervisors MAX_MODULES
A module's start: node-agent/module-process START_TIMEOUT_MS CANCEL_TIMEOUT_MS
Reports of progress: proto/module/progress MAX_PROGRESS_REPORTS MAX_MESSAGE_LENGTH
A message from a module: proto/module/frames MAX_FRAME_BYTES, node-agent/module-process MAX_UNREAD_BYTES, node-agent/mcp/pipes MAX_UNREAD_BYTES
A module's log: node-agent/module-log BYTES_PER_SECOND BURST_BYTES
A log line: node-agent/module-log MAX_LINE_CHARACTERS
The log: proto/module/wire MAX_REPLY_LOG_LINES MAX_REPLY_LOG_CHARACTERS, host/workflows/runs/tool-steps MAX_LOG_LINES MAX_LOG_CHARACTERS
A module's programs: node-agent/programs MAX_PROGRAMS_AT_ONCE MAX_OUTPUT_BYTES
A module's network: node-agent/network/relay MAX_SOCKETS
A declaration: proto/module/parse-declaration MAX_DECLARATION_BYTES MAX_LIST_LENGTH
An MCP: node-agent/mcp/server-process MAX_LIST_CHARACTERS MAX_PAGES
A module's folder: files/module-package MAX_PACKED_BYTES MAX_UNPACKED_BYTES MAX_PACKAGE_FILES
Its proto/: bindings/generate/index MAX_PROTO_BYTES, host/installer/dependencies/lock-file MAX_LOCK_BYTES
A path in it: host/installer/package MAX_PATH_CHARACTERS, host/installer/dependencies/markers MAX_MARKER_CHARACTERS
Archives of its: proto/module/runtimes MAX_DEPENDENCIES, gateway/rpc/registries/downloads MAX_DOWNLOAD_BYTES, host/installer/dependencies/registries MAX_INSTALL_BYTES
Its dependencies: node-agent/code/archives MAX_BYTES MAX_FILES MAX_HELD_BYTES
Installs on a host: modules-builtin/modules/index RUNNING_AT_ONCE OPEN_AT_ONCE
Trials on a node: node-agent/trials MAX_AT_ONCE, proto/module/trial TRIAL_MS
A workspace's: host/core/catalog/custom-versions MAX_MODULES_IN_WORKSPACE
Approved versions: host/core/catalog/custom-versions KEPT_APPROVED_VERSIONS
A reply: gateway/pipeline/fetch MAX_REPLY_BYTES, modules-builtin/http/index MAX_REDIRECTS
A mail's: modules-builtin/mail/request MAX_ADDRESSES MAX_ATTACHMENTS MAX_HEADERS
A subject: modules-builtin/mail/request MAX_LINE_LENGTH MAX_FILENAME_LENGTH, proto/config/mail MAX_ADDRESS_BYTES
A memory key: modules-builtin/memory/namespace MAX_KEY_BYTES, modules-builtin/memory/index MAX_WORDS
A memory value: mesh/mesh MAX_STATE_VALUE_BYTES
A page of memory: modules-builtin/memory/namespace MAX_PAGE MAX_PAGE_BYTES MAX_SCANNED
A skill: modules-builtin/skills/folder MAX_FILES MAX_FILE_BYTES
files.read; links: modules-builtin/files/contents MAX_READ_BYTES, modules-builtin/files/beneath MAX_LINKS
files.list; files.search: modules-builtin/files/folders MAX_ENTRIES MAX_MATCHES
A workflow's file: proto/workflow/format MAX_SOURCE_BYTES MAX_STEPS, host/workflows/language/template MAX_NODES
An expression's text: host/workflows/language/expression MAX_LENGTH, proto/workflow/format MAX_CHOICES
An expression's time: host/workflows/language/expression TIME_LIMIT_MS, host/workflows/language/functions MAX_LIST_LENGTH
A forEach; a decision's: proto/workflow/format MAX_ITEMS, host/workflows/runs/waiting-steps MAX_QUESTION_LENGTH
A step's input: proto/module/json MAX_MESSAGE_BYTES, host/workflows/runs/context MAX_RUN_BYTES
Runs that start: proto/workflow/format MAX_NESTING
A run's: host/workflows/runs/waiting-steps MAX_UNTAKEN_SIGNALS
Starts by callers: host/workflows/workflows MAX_STARTING MAX_WAITING MAX_WAIT_MS
Open runs: host/workflows/runs/scheduler MAX_OPEN_RUNS
Values of over: host/workflows/runs/view REPLY_BYTES
Earlier versions: host/workflows/versions/versions LISTED_VERSIONS, host/core/approvals/requests KEPT_REQUESTS
Instructions; skills: proto/agent/spec MAX_INSTRUCTIONS_LENGTH MAX_SKILLS
A message; a team's: modules-builtin/agent/index MAX_MESSAGE_LENGTH, modules-builtin/team/team MAX_MEMBERS
A conversation: host/agents/conversation MAX_BYTES, host/agents/definitions MAX_AGENTS
Turns on a host: host/agents/service MAX_OPEN_TURNS
Calls in a step: host/agents/turn MAX_CALLS_IN_STEP MAX_SAME_CALLS
A call that a person: host/agents/turn MAX_CONFIRMED_LENGTH
Answers in a row: host/agents/turn MAX_CUT_ANSWERS
A result: host/agents/messages MAX_RESULT_LENGTH
Tasks in one: modules-builtin/team/team MAX_TASKS
A commit: mesh/mesh MAX_COMMIT_BYTES MAX_REQUEST_BYTES MAX_BLOB_BYTES
A state: mesh/rules MAX_KEY_BYTES, mesh/mesh MAX_STATE_VALUE_BYTES
Open requests: mesh/nats/rpc-server MAX_OPEN_REQUESTS MAX_OPEN_BYTES
An outbox: mesh/outbox DEFAULT_MAX_BYTES
A log record: mesh/outbox/intake MAX_WAITING_BYTES
A path in a record: gateway/telemetry/records MAX_LOGGED_PATH_LENGTH
Spans that wait: tracing/tracer MAX_QUEUED_SPANS
A process's: server/log MAX_UNWRITTEN_LOG_BYTES
Files that pcx: server/lifecycle MAX_WATCHED_FILES
Tokens; modules': access/directory MAX_CACHED_TOKENS, host/core/catalog/catalog MAX_CACHED_ENTRIES, gateway/policy/relay-tokens MAX_CACHED_TOKENS
DNS answers: netguard/resolver MAX_CACHED_ADDRESSES, netguard/tls MAX_SESSION_BYTES
Workflows; waiting: host/workflows/versions/library CACHED_BYTES, host/workflows/runs/scheduler IDLE_BYTES
`;

const SCALES = { KB: units.KiB, MB: units.MiB, GB: units.GiB, s: units.SECOND, min: units.MINUTE };
const read = (path: string): string => readFileSync(new URL(path, import.meta.url), "utf8");
const table = read("limits.md")
  .split("## Ten times")[0]
  .replaceAll("`", "")
  .split("\n")
  .map((line) => line.split("|").map((cell) => cell.trim()));

/** From the source's text, since a file does not export its limits. */
function constantIn(file: string, name: string): number {
  const [, expression] = new RegExp(`const ${name} = (.*);`).exec(read(`../${file}.ts`)) ?? [];
  expect(expression, `${name} in ${file}.ts`).toBeDefined();
  return runInNewContext(expression, { ...units, MAX_MESSAGE_BYTES });
}

function figuresIn(cell: string): number[] {
  const found = [...cell.matchAll(/(\d[\d,]*)(?: (KB|MB|GB|s|min)\b)?/g)];
  return found.map(([, digits, unit]) => Number(digits.replaceAll(",", "")) * (SCALES[unit] ?? 1));
}

test("the page gives each limit as the code has it", () => {
  for (const row of ROWS.trim().split("\n")) {
    const [start, constants] = row.split(": ");
    const limits = table.filter(([, what]) => what?.startsWith(start)).map(([, , limit]) => limit);
    expect(limits, start).toHaveLength(1);
    for (const [file, ...names] of constants.split(", ").map((each) => each.split(" ")))
      for (const name of names)
        expect.soft(figuresIn(limits[0]), `${start}: ${name}`).toContain(constantIn(file, name));
  }
});
