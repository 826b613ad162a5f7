/** The inputs of modules. */
import { randomBytes } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { packFolder } from "../../../files/module-package.ts";
import { KiB, MiB } from "../../../proto/units.ts";
import { expectSame, type Input, type Subject, times } from "./input.ts";

const AT_ONCE = 50;

const ECHO_FILES = {
  "proto/echo.proto": `syntax = "proto3";
    import "google/protobuf/struct.proto";
    service Echo { rpc Say(google.protobuf.Struct) returns (google.protobuf.Struct); }`,
  "module.js": `import { Module } from "pcx-mesh/module";
    new Module({ id: "echo", version: "1.0.0", proto: "echo.proto" })
      .tool("/Echo/Say", { effect: "read" }, (_, said) => said)
      .run();`,
};

/** A module that gives back its input, in base64, with this many more files of 10 KB. */
async function packEcho({ stage }: Subject, files: number): Promise<string> {
  const folder = `echo-${randomBytes(4).toString("hex")}`;
  mkdirSync(join(stage.folder, folder, "proto"), { recursive: true });
  const more = times(files, (at) => [`${at}.txt`, randomBytes(5 * KiB).toString("hex")] as const);
  for (const [path, text] of [...Object.entries(ECHO_FILES), ...more]) stage.write(join(folder, path), text);
  return Buffer.from(await packFolder(join(stage.folder, folder))).toString("base64");
}

async function inBatches(count: number, work: (at: number) => Promise<unknown>): Promise<void> {
  for (let from = 0; from < count; from += AT_ONCE) await Promise.all(times(AT_ONCE, (at) => work(from + at)));
}

export const TOOLS: readonly Input[] = [
  {
    title: "A sandboxed tool's input and reply",
    usual: 1,
    unit: "MB each",
    async prepare(subject, size) {
      const { owner } = subject;
      await owner.apply({ modules: { echo: { package: await packEcho(subject, 0) } } });
      const rows = times(size * KiB, (id) => ({ id, text: "x".repeat(MiB / KiB - 20) }));
      await owner.tools.call("echo.say");
      return async () =>
        expectSame((await owner.tools.call<{ rows: [] }>("echo.say", { rows })).rows.length, rows.length);
    },
  },
  {
    title: "A module's package, applied and started",
    usual: 90,
    unit: "files of 10 KB",
    prepare: (subject, size) => async () => {
      await subject.owner.apply({ modules: { echo: { package: await packEcho(subject, size) } } });
      await subject.owner.tools.call("echo.say");
    },
  },
  {
    title: "A memory value, put and got",
    usual: 50,
    unit: "KB",
    prepare({ owner }, size) {
      const value = times(size * 10, (id) => ({ id, text: "x".repeat(80) }));
      return async () => {
        await owner.tools.call("memory.put", { key: "sized", value });
        expectSame((await owner.tools.call<{ value: [] }>("memory.get", { key: "sized" })).value.length, value.length);
      };
    },
  },
  {
    title: "Memory, searched",
    usual: 200,
    unit: "documents",
    async prepare({ owner }, size) {
      const prefix = `of-${size}/`;
      const text = "So? ".repeat(KiB / 4);
      await inBatches(size, (at) => owner.tools.call("memory.put", { key: prefix + at, value: `${text} <${at}>` }));
      return async () => {
        const found = await owner.tools.call<{ documents: [] }>("memory.search", { prefix, query: `<${size - 1}>` });
        expectSame(found.documents.length, 1);
      };
    },
  },
  {
    title: "A board, listed",
    usual: 100,
    unit: "tasks",
    async prepare({ owner }, size) {
      const board = `of-${size}`;
      await owner.tools.call("board.create", { name: board });
      await inBatches(size, (at) => owner.tools.call("board.addTask", { board, title: `Task ${at}` }));
      return async () =>
        expectSame(
          (await owner.tools.call<{ tasks: [] }>("board.listTasks", { board, limit: size })).tasks.length,
          size,
        );
    },
  },
];
