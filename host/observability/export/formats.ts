import { hash } from "node:crypto";
import { VERSION } from "../../../platform/version.ts";
import type { ExportDocument, ExportedLog } from "../../../proto/telemetry/export.ts";
import { SECOND } from "../../../proto/units.ts";

/** How records are written for a receiver. A stored line goes in as text, and is never parsed. */
export interface Format {
  readonly contentType: string;
  readonly defaultPath: string;
  /** What goes before, between and after the records of a request. */
  readonly head: string;
  readonly separator: string;
  readonly tail: string;
  encode(log: ExportedLog, line: string): string;
  /** The records that a successful reply says were not taken, and why. */
  rejectedIn(reply: string): { count: number; why: string } | undefined;
}

/** From the record alone, so that it is the same on every host, on each attempt, and after a restore. */
export function idOf(line: string): string {
  return hash("sha256", line).slice(0, 32);
}

function withId(id: string, log: ExportedLog, line: string): string {
  return `{"id":"${id}","log":"${log}",${line.slice(1)}`;
}

const jsonl: Format = {
  contentType: "application/x-ndjson",
  defaultPath: "",
  head: "",
  separator: "\n",
  tail: "\n",
  encode: (log, line) => withId(idOf(line), log, line),
  rejectedIn: () => undefined,
};

const attribute = (key: string, plainText: string): string => `{"key":"${key}","value":{"stringValue":"${plainText}"}}`;
const RESOURCE = `{"attributes":[${attribute("service.name", "pcx")},${attribute("service.version", VERSION)}]}`;
const INFO = '"severityNumber":9,"severityText":"INFO"';
const WARN = '"severityNumber":13,"severityText":"WARN"';
const AT = /"at":"([^"]+)\.(\d{3})Z"/;
const TRACE_ID = /"traceId":"[\da-f]{32}"/;

/** Most records share their second with the one before. */
let lastSecond = { text: "", digits: "" };

function timeFieldOf(line: string): string {
  const [, text, millis] = AT.exec(line) ?? [];
  if (text === undefined) return "";
  if (text !== lastSecond.text) {
    const seconds = Date.parse(`${text}Z`) / SECOND;
    lastSecond = { text, digits: seconds > 0 ? String(seconds) : "" };
  }
  return lastSecond.digits && `"timeUnixNano":"${lastSecond.digits}${millis}000000",`;
}

/** OTLP over HTTP in its JSON encoding, where ids are hex, enums are numbers and 64-bit integers are text. */
const otlp: Format = {
  contentType: "application/json",
  defaultPath: "/v1/logs",
  head: `{"resourceLogs":[{"resource":${RESOURCE},"scopeLogs":[{"scope":{"name":"pcx"},"logRecords":[`,
  separator: ",",
  tail: "]}]}]}",
  encode(log, line) {
    const id = idOf(line);
    const time = timeFieldOf(line);
    const trace = log === "audit" ? undefined : TRACE_ID.exec(line)?.[0];
    const attributes = `"attributes":[${attribute("log.record.uid", id)},${attribute("pcx.log", log)}]`;
    const body = `"body":{"stringValue":${JSON.stringify(withId(id, log, line))}}`;
    return `{${time}${log === "denied" ? WARN : INFO},${trace ? `${trace},` : ""}${attributes},${body}}`;
  },
  rejectedIn(reply) {
    try {
      const { rejectedLogRecords, errorMessage = "" } = JSON.parse(reply).partialSuccess;
      const count = Math.trunc(Number(rejectedLogRecords));
      return count > 0 ? { count, why: String(errorMessage) } : undefined;
    } catch {
      return undefined;
    }
  },
};

export function formatOf({ format }: ExportDocument): Format {
  return format === "jsonl" ? jsonl : otlp;
}
