import { z } from "zod";
import { isJsonNumber } from "./json.ts";
import { DAY, parseDuration, parseRate, parseSize } from "./units.ts";

/** The longest list of rights, rules or ranges in one document. */
export const MAX_LIST_ITEMS = 10_000;

export const DEFAULT_WORKSPACE = "default";

export const Name = z
  .string()
  .regex(
    /^[A-Za-z0-9][\w.-]{0,99}$/,
    "a name is up to 100 letters with no accents, digits, '.', '_' or '-', and starts with a letter or digit",
  );

export const NamePattern = z
  .string()
  .regex(/^[\w.*-]{1,200}$/, "write a name with no accents, in which * stands for any characters");

/** Text that `problemWith` has nothing to say about. */
export function checkedText(problemWith: (text: string) => string | undefined, typeError?: string): z.ZodString {
  return z.string(typeError).superRefine((text, context) => {
    const message = problemWith(text);
    if (message) context.addIssue({ code: "custom", message });
  });
}

function quantity(parse: (text: string) => number | undefined, form: string, max = Infinity): z.ZodString {
  return checkedText((text) => {
    const value = parse(text);
    if (value === undefined) return `"${text}" is not ${form}`;
    return value > max ? `"${text}" is more than the ${max / DAY} days allowed here` : undefined;
  }, `write ${form}`);
}

const DURATION_FORM = "a duration, such as 500ms, 30s, 10min, 24h or 7d";
export const Duration = quantity(parseDuration, DURATION_FORM, 36_500 * DAY);
/** A duration that a timer waits for. Node's timers overflow after 24 days. */
export const Wait = quantity(parseDuration, DURATION_FORM, 24 * DAY);
export const PositiveWait = Wait.refine((text) => parseDuration(text) !== 0, "must be longer than zero");
export const Size = quantity(parseSize, "a size, such as 512MB or 10GB");
export const Rate = quantity(parseRate, "a rate above zero, such as 80/s or 600/min");

/** Also takes a number written as text, which is what `${NAME}` and query strings give. */
export function numeric<T extends z.ZodNumber>(schema: T): z.ZodType<number> {
  return z.preprocess(
    (value) => (isJsonNumber(value) || (typeof value === "string" && /^[\d.]+$/.test(value)) ? Number(value) : value),
    schema,
  );
}

export function lowerCased(value: unknown): unknown {
  return typeof value === "string" ? value.toLowerCase() : value;
}

/** One of a few words, in any letter case. */
export function keyword<const T extends readonly [string, ...string[]]>(words: T): z.ZodType<T[number], T[number]> {
  return z.preprocess(lowerCased, z.enum(words)) as z.ZodType<T[number], T[number]>;
}

export function listOf<T extends z.ZodType>(item: T): z.ZodOptional<z.ZodArray<T>> {
  return z.array(item).max(MAX_LIST_ITEMS).optional();
}

const AddressOrRange = z.union([z.cidrv4(), z.cidrv6(), z.ipv4(), z.ipv6()]);
export const AddressRange = checkedText((text) =>
  AddressOrRange.safeParse(text).success ? undefined : `"${text}" is not an address range, such as 10.20.0.0/16`,
);

/** An http or https URL that other paths go below. */
export const BaseUrl = checkedText((text) => {
  const url = URL.parse(text);
  if (url?.protocol !== "http:" && url?.protocol !== "https:")
    return "write a URL that starts with https:// or http://";
  if (url.username || url.password) return "a URL may not hold a user or password; put them under auth";
  return /[?#]/.test(text) ? "a base URL may not hold a query or fragment" : undefined;
}).max(2000);
