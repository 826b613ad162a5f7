/** What a person does on the console's pages, and looks for there. */
import type { Locator, Page } from "playwright-core";
import { expect } from "vitest";
import { accessibilityFaults } from "./browser.ts";

export const button = (page: Page, name: string): Locator => page.getByRole("button", { name, exact: true });
export const link = (page: Page, name: string | RegExp): Locator => page.getByRole("link", { name, exact: true });
export const fact = (page: Page, label: string): Locator => page.locator(`dt:text-is("${label}") + dd`);
export const step = (page: Page, id: string): Locator => page.locator(`[data-step="${id}"]`);

export function see(page: Page, text: string | RegExp): Promise<void> {
  return page.getByText(text).first().waitFor();
}

export function inPanel(page: Page, text: string | RegExp): Promise<void> {
  return page.getByRole("region", { name: "Step" }).getByText(text).first().waitFor();
}

export function runIs(page: Page, status: string): Promise<void> {
  return page.getByLabel("Status of the run").getByText(status).waitFor();
}

export async function isSound(page: Page): Promise<void> {
  expect(await accessibilityFaults(page), page.url()).toEqual([]);
}

/** Presses a button, fills its dialog's fields by their labels, and confirms. */
export async function act(page: Page, name: string, fields: Record<string, string> = {}): Promise<void> {
  await button(page, name).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await dialog.locator("[type=submit]").click();
  await dialog.waitFor({ state: "detached" });
}
