import type { Command } from "commander";

/** How many a command with subcommands shows of theirs. */
const SHOWN_FOR_A_GROUP = 3;

/** Each is shown in the `--help` of the command that it runs, and the first few in that of its group. */
const EXAMPLES = `
pcx init
pcx up
pcx logs --denied --since 15min
pcx check -c deploy/pcx.yaml
pcx apply --dry
pcx schema > pcx.schema.json

printf %s "$STRIPE_KEY" | pcx connection create stripe --url https://api.stripe.com --auth bearer
pcx connection test stripe --path /v1/balance
pcx connection login tracker
pcx connection logout tracker
pcx connection list
printf %s "$ANTHROPIC_API_KEY" | pcx connection create claude --provider anthropic --auth key
pcx connection show stripe
pcx connection update stripe --allow "GET /v1/**" --rate 80/s
pcx connection delete stripe
pcx connection disable stripe
pcx connection enable stripe
pcx secret list
printf %s "$NEW_STRIPE_KEY" | pcx secret set stripe

pcx caller create shop --connection stripe --rate 50/s
pcx caller create ada --kind person --role approver
pcx caller list
pcx caller show shop
pcx caller update shop --host "*.example.org" --tool http.request
pcx caller update shop --identity cluster:system:serviceaccount:shop:web
pcx caller delete shop
pcx caller disable shop
pcx caller enable shop
pcx caller forget ada@example.com
pcx token create shop --expires 90d
pcx token list shop
pcx token revoke tok_5f1c09a2b7d3e846
printf %s "$LEAKED_TOKEN" | pcx token revoke -
pcx issuer list
pcx workspace create staging
pcx workspace list
pcx workspace delete staging

pcx tools
pcx call http.request '{"connection":"github","path":"/repos/nodejs/undici"}'
pcx call mail.send - --idempotency-key invoice-1042 < mail.json
pcx module new ./greet --language python
pcx module test ./greet
pcx module install ./greet
pcx module types ./greet
pcx module list
pcx module show greet
pcx module review greet --number 2
pcx module rollback greet
pcx module disable greet
pcx module enable greet
pcx module delete greet
PCX_TOKEN="$CODER_TOKEN" pcx mcp

pcx workflow check workflows/*.yaml
pcx workflow add workflows/two-apis.yaml
pcx workflow list
pcx workflow show two-apis --number 1 --source
pcx workflow pause two-apis
pcx workflow unpause two-apis
pcx workflow delete two-apis
pcx workflow webhook on-push
pcx workflow schema > workflow.schema.json
pcx run two-apis --dry
pcx run two-apis --input '{"repo":"node"}' --detach
pcx runs list two-apis --status failed
pcx runs show "$RUN" --step repo
pcx runs resume "$RUN" --done 'charge={"id":"ch_1"}'
pcx runs cancel "$RUN"
pcx runs signal "$RUN" paid '{"amount":42}'
pcx approvals
pcx approvals apr_5f1c09a2b7d3
pcx approve apr_5f1c09a2b7d3 -m "It only reads"
pcx reject apr_5f1c09a2b7d3 -m "Ask for one repository"
pcx withdraw apr_5f1c09a2b7d3
pcx notify test
pcx notify list

pcx chat triage "What came in today?" --conversation daily
pcx agent put triage triage.yaml
pcx agent list
pcx agent watch triage daily
pcx agent show triage
pcx agent conversations triage
pcx agent stop triage daily
pcx agent delete triage

pcx up --listen 0.0.0.0:7400 --workers 4
pcx mesh
pcx host --nats nats://127.0.0.1:4222 --key fleet.key
pcx gateway --nats nats://127.0.0.1:4222 --key fleet.key --workers 4
pcx node --nats nats://127.0.0.1:4222 --name node-1

pcx status
pcx explain https://api.example.org/v1 --caller shop
pcx explain /c/stripe/v1/charges -X POST --caller shop
pcx console
pcx logs --caller shop --status 5xx --follow
pcx audit -n 20
pcx audit --follow --json --cursor-file audit.cursor
pcx usage --by caller,model --since 7d
pcx budgets --caller shop
pcx exec --caller coder -- claude
pcx exec --caller ci --read ../common --env NODE_ENV -- npm test
pcx doctor
pcx bench --seconds 30
PCX_TOKEN="$SHOP_TOKEN" pcx bench http://127.0.0.1:7400/c/staging/ping --rate 500/s

pcx env --caller shop
pcx ca export > pcx-ca.pem
pcx ca rotate
pcx ca retire

pcx key new fleet.key
pcx key add fleet.key
pcx key rotate
pcx backup nightly.backup --logs
pcx restore nightly.backup
pcx move --nats nats://127.0.0.1:4222
pcx move --local
pcx firewall print
sudo pcx firewall apply -c /etc/pcx/pcx.yaml
sudo pcx firewall verify -c /etc/pcx/pcx.yaml
sudo pcx firewall remove
`;

/** Such as `pcx token create`. */
export function fullNameOf(command: Command): string {
  return command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();
}

export function describeExamples(command: Command): string {
  const all = EXAMPLES.split("\n").filter((line) => `${line} `.includes(`${fullNameOf(command)} `));
  const shown = command.commands.length > 0 ? all.slice(0, SHOWN_FOR_A_GROUP) : all;
  return ["", shown.length > 1 ? "Examples:" : "Example:", ...shown.map((line) => `  ${line}`)].join("\n");
}
