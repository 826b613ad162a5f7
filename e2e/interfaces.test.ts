// What other programs rely on is kept as files in docs/, so that a change to it shows in a diff.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";
import { globSync } from "tinyglobby";
import ts from "typescript";
import { expect, test } from "vitest";
import { z } from "zod";
import { fullNameOf } from "../cli/examples.ts";
import { createProgram } from "../cli/program.ts";
import { createClient } from "../client/index.ts";
import { editorSchema as configSchema } from "../config-file/editor-schema.ts";
import { TEMPLATE } from "../config-file/template.ts";
import { YamlFile } from "../files/yaml-file.ts";
import { editorSchema as workflowSchema } from "../proto/workflow/format.ts";
import { commandsIn } from "../testkit/commands.ts";
import { ask } from "../testkit/http.ts";
import { startPcx } from "../testkit/pcx.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const ADVICE =
  "an interface has changed. It may only grow; if it did, record that with " +
  "`npm run build && npx vitest run e2e/interfaces.test.ts --update`";

const read = (path: string) => readFileSync(ROOT + path, "utf8");
const expectKept = (file: string, text: string) => expect(`${text}\n`, ADVICE).toMatchFileSnapshot(`../docs/${file}`);

/** Whatever holds no further object stands on one line. */
function jsonOf(value: object): string {
  return JSON.stringify(value, null, 2).replace(/[[{]\n(?:.*[^[{\n]\n)+? *[\]}]/g, (flat) =>
    flat.replace(/\n */g, " "),
  );
}

function methodsOf(object: object): string[] {
  return Object.entries(object).flatMap(([name, member]) =>
    typeof member === "function" ? name : methodsOf(member).map((method) => `${name}.${method}`),
  );
}
const CLIENT_METHODS = methodsOf(createClient({ url: "" }));

test("the API is as openapi.json says, and the client has a method for each operation", async () => {
  const { admin } = await startPcx({});
  const { body: document } = await ask(admin, "/api/v1/openapi.json");
  await expectKept("openapi.json", jsonOf(document));

  const references = new Set(JSON.stringify(document).match(/(?<="#\/)[^"]+/g));
  for (const reference of references) expect(document).toHaveProperty(reference.split("/"));

  const methods = CLIENT_METHODS.map((method) => method.replace(/^people\./, "person.").replace("s.", "."));
  const forBrowsers = ({ operationId, security }) => security || operationId === "session.get";
  const operations = Object.values(document.paths).flatMap(Object.values);
  for (const operation of operations) if (!forBrowsers(operation)) expect(methods).toContain(operation.operationId);
});

test("pcx.yaml and workflows are as their schemas say", async () => {
  await expectKept("pcx.schema.json", jsonOf(configSchema()));
  await expectKept("workflow.schema.json", jsonOf(workflowSchema()));
});

test("an editor finds no fault with pcx.yaml as it is written, and finds a wrong key or type", () => {
  const schema = z.fromJSONSchema(configSchema());
  const accepts = (text: string) => schema.safeParse(new YamlFile("pcx.yaml", text).value).success;
  for (const text of [
    TEMPLATE,
    ...globSync("deploy/**/pcx.yaml", { cwd: ROOT }).map(read),
    'connections: { claude: { provider: anthropic, auth: { token: "${KEY}" } } }',
    'callers: { ci: { token: "${CI}", limits: { concurrency: "${OPEN}" } } }',
    "modules: { files: { grants: { files: [{ name: docs, path: ./docs }] } } }",
  ])
    expect(accepts(text), text).toBe(true);
  for (const text of ["conections: {}", "callers: { ci: { kind: robot } }", "maxOpenRequests: many"])
    expect(accepts(text), text).toBe(false);
});

test("the commands and their flags are as listed", async () => {
  const lines = commandsIn(createProgram()).flatMap((command) => [
    [
      fullNameOf(command),
      ...command.registeredArguments.map(
        (each) => command.createHelp().argumentTerm(each).toUpperCase() + (each.required ? "" : "?"),
      ),
    ].join(" "),
    ...command.options.map(({ flags, defaultValue }) => `  ${flags}${defaultValue ? ` = ${defaultValue}` : ""}`),
  ]);
  await expectKept("interfaces/commands.txt", lines.join("\n"));
});

test("the .proto files are as listed", async () => {
  const describe = (part) => {
    const name = part.fullName.slice(1);
    if (part instanceof protobuf.Service)
      return part.methodsArray.map((rpc) => `/${name}/${rpc.name}: ${rpc.requestType} -> ${rpc.responseType}`);
    const fields = (part.fieldsArray ?? []).map(({ name: field, id, type, keyType, repeated, partOf }) => {
      const presence = partOf && (partOf.name.startsWith("_") ? "optional" : `oneof ${partOf.name}`);
      return [`${name}.${field} = ${id}:`, presence, repeated && "repeated", keyType && `map of ${keyType} to`, type];
    });
    return [...fields.map((words) => words.filter(Boolean).join(" ")), ...part.nestedArray.flatMap(describe)];
  };
  const files = globSync(["proto/**/*.proto", "modules-builtin/**/*.proto"], { cwd: ROOT }).sort();
  const lines = files.flatMap((file) => describe(protobuf.parse(read(file), { keepCase: true }).root));
  await expectKept("interfaces/protos.txt", lines.join("\n"));
});

test("the TypeScript libraries export what is listed", async () => {
  const entries = Object.entries(JSON.parse(read("package.json")).exports).filter(([, to]) => to.endsWith(".js"));
  const typesOf = (built) => join(ROOT, built.replace(/js$/, "d.ts"));
  const program = ts.createProgram(
    entries.map(([, built]) => typesOf(built)),
    { module: ts.ModuleKind.NodeNext, noLib: true, types: [] },
  );
  const checker = program.getTypeChecker();
  const printer = ts.createPrinter({ removeComments: true });
  const texts = new Map<ts.Node, string>();

  /** With every type of ours that it names. Those inferred from a schema are spelt out in openapi.json. */
  function follow(symbol: ts.Symbol): void {
    const { declarations = [] } = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    for (const node of declarations) {
      const file = node.getSourceFile();
      if (texts.has(node) || ts.isTypeParameterDeclaration(node) || !file.fileName.startsWith(`${ROOT}dist/`)) continue;
      if (ts.isVariableDeclaration(node) && node.type?.getText().startsWith("z.")) continue;
      texts.set(node, printer.printNode(ts.EmitHint.Unspecified, node, file).replace(/^(export )?(declare )?/, ""));
      visit(node);
    }
  }
  function visit(node): void {
    const name = node.typeName ?? node.exprName ?? node.qualifier ?? node.expression;
    const symbol = name && checker.getSymbolAtLocation(name);
    if (symbol) follow(symbol);
    node.forEachChild(visit);
  }

  const lists = entries.map(([entry, built]) => {
    const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(typesOf(built))));
    exported.forEach(follow);
    return [`pcx-mesh${entry.slice(1)}`, ...exported.map(({ name }) => `  ${name}`).sort()].join("\n");
  });
  await expectKept("interfaces/exports.txt", [...lists, "", ...[...texts.values()].sort()].join("\n"));
});

test("the Python library exports what is listed", async () => {
  const files = globSync("bindings/python/pcx_module/*.py", { cwd: ROOT });
  const blocks = files.flatMap((file) =>
    read(file)
      .replace(/""".*?"""/gs, "")
      .split(/^(?=[^\s)])/m),
  );
  const [exported] = /(?<=^__all__ = ).*/m.exec(read("bindings/python/pcx_module/__init__.py"));
  const member =
    /^class [^\n]*|^ {4}(@property|(async )?def (?!_[a-z]).*?\) -> [^\n]*|\w+(:| =) [^\n]*)|self\.[a-z]\w*(?=(: [^=\n]+)? =)/gms;
  const classes = [...JSON.parse(exported), "FakeHost", "Host", "Log", "Sender"].map((name) =>
    blocks
      .find((block) => new RegExp(`^class ${name}\\b`).test(block))
      .match(member)
      .map((text) => text.replace(/^self/, "        self")),
  );
  await expectKept("interfaces/python.txt", [`__all__ = ${exported}`, ...classes.flat()].join("\n"));
});
