/** Registries of the test's own, and small custom modules. */
import { hash } from "node:crypto";
import type { Client, Installed } from "../client/index.ts";
import { type Files, tarballOf, wheelOf } from "./runtimes.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

export interface Registry extends Upstream {
  /** For `customModules.registries`. */
  readonly urls: { readonly npm: string; readonly pypi: string };
  /** By path. Text is a redirect to there. */
  readonly served: Map<string, Buffer | string>;
  /** Gives its entry for a `deno.lock`. */
  publishNpm(name: string, files: Files): { integrity: string };
  /** Gives its line for a `requirements.lock`. */
  publishPython(file: string, files: Files): string;
}

/** Every npm package is version 1.0.0. The Python index is HTML with relative links, as a mirror's often is. */
export async function startRegistry(authorization?: string): Promise<Registry> {
  const served = new Map<string, Buffer | string>();
  const upstream = await startUpstream(({ url = "", headers }, response) => {
    const found = served.get(url);
    if (headers.authorization !== authorization) response.writeHead(401).end();
    else if (typeof found === "string") response.writeHead(302, { location: found }).end();
    else response.writeHead(found ? 200 : 404).end(found);
  });
  return {
    ...upstream,
    urls: { npm: `${upstream.url}/npm`, pypi: `${upstream.url}/simple` },
    served,
    publishNpm(name, files) {
      const tarball = tarballOf({ "package.json": JSON.stringify({ name, version: "1.0.0" }), ...files });
      served.set(`/npm/${name}/-/${name.split("/").at(-1)}-1.0.0.tgz`, tarball);
      return { integrity: `sha512-${hash("sha512", tarball, "base64")}` };
    },
    publishPython(file, files) {
      const [name, version] = file.replace(/\.tar\.gz$/, "").split("-");
      const archive = wheelOf(files);
      const sha256 = hash("sha256", archive);
      const link = `<a href="../../files/${file}#sha256=${sha256}">${file}</a>`;
      served.set(`/files/${file}`, archive);
      served.set(`/simple/${name}/`, Buffer.from((served.get(`/simple/${name}/`) ?? "") + link));
      return `${name}==${version} --hash=sha256:${sha256}\n`;
    },
  };
}

export function denoLock(packages: Readonly<Record<string, object>>): string {
  const names = Object.keys(packages);
  return JSON.stringify({
    version: "5",
    specifiers: Object.fromEntries(names.map((name) => [`npm:${name}@1`, "1.0.0"])),
    npm: Object.fromEntries(names.map((name) => [`${name}@1.0.0`, packages[name]])),
  });
}

const PROTO = `syntax = "proto3";
package probe.v1;
service Probe { rpc Ask(Text) returns (Text); }
message Text { string text = 1; }`;

export interface Probe {
  readonly id?: string;
  readonly version?: string;
  /** More of the module's options, and of its tool's, as source. */
  readonly options?: string;
  readonly tool?: string;
  /** Source before the module. */
  readonly top?: string;
  /** An expression, which may use `ctx` and `text`. */
  readonly answer?: string;
  readonly files?: Readonly<Record<string, string>>;
}

/** A module with one tool, `ask`, from `{ text }` to `{ text }`. */
export function typescriptProbe(probe: Probe = {}): { files: Record<string, string> } {
  const { id = "probe", version = "1.0.0", options = "", tool = 'effect: "read"', top = "", answer = "text" } = probe;
  const source = `import { Module } from "@post-cortex/module";
${top}
export const module = new Module({ id: "${id}", version: "${version}", proto: "probe/v1/probe.proto", ${options} });
module.tool("/probe.v1.Probe/Ask", { ${tool} }, async (ctx, { text }) => ({
  text: ${answer},
}));
module.run();
`;
  return { files: { "module.ts": source, "proto/probe/v1/probe.proto": PROTO, ...probe.files } };
}

export function pythonProbe(probe: Probe = {}): { files: Record<string, string> } {
  const {
    id = "probe",
    version = "1.0.0",
    options = "",
    tool = "effect=Effect.READ",
    top = "",
    answer = "text",
  } = probe;
  const source = `from pcx_module import Effect, Module
from probe.v1 import probe_pb2 as pb
${top}
module = Module(id="${id}", version="${version}", proto="probe/v1/probe.proto", ${options})
@module.tool("/probe.v1.Probe/Ask", ${tool})
async def ask(ctx, request):
    text = request.text
    return pb.Text(text=${answer})
module.run()
`;
  return { files: { "module.py": source, "proto/probe/v1/probe.proto": PROTO, ...probe.files } };
}

export async function installApproved(owner: Client, folder: { files: Record<string, string> }): Promise<Installed> {
  const installed = await owner.modules.install(folder);
  await owner.approvals.approve(installed.approval as string);
  return installed;
}

export async function askProbe(client: Client, text = "", id = "probe"): Promise<string> {
  return (await client.tools.call<{ text: string }>(`${id}.ask`, { text })).text;
}

/** `CODE: DETAIL` of a refusal, or `allowed`. */
export function outcomeOf(work: Promise<unknown>): Promise<string> {
  return work.then(
    () => "allowed",
    (error) => `${error.code}: ${error.message}`,
  );
}
