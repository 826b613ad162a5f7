/** What the console and the host say to each other about signing in. */
import { z } from "zod";
import { ROLES } from "../config/caller.ts";

export const SignInProof = z.union(
  [
    z.strictObject({ token: z.string().trim().max(512).describe("A person's token.") }),
    z.strictObject({ code: z.string().trim().max(512).describe("From a one-time link.") }),
  ],
  { error: 'send { "token": … } or { "code": … }' },
);
export type SignInProof = z.infer<typeof SignInProof>;

export const Session = z.object({
  name: z.string(),
  person: z.string().describe("Their name across workspaces. Send it in `pcx-person` to act as nobody else."),
  role: z.enum(ROLES).describe("In `workspace`. It may be another in each of `workspaces`."),
  workspace: z.string().describe("The one asked about, if it is among `workspaces`; else the person's own."),
  workspaces: z.array(z.string()),
  operator: z.boolean().describe("Whether the person may act in every workspace, and on the fleet."),
  expiresAt: z.string(),
});
export type Session = z.infer<typeof Session>;

export const SignInMethods = z.object({
  oidc: z.boolean(),
  refusal: z.string().optional().describe("Why this browser's last sign-in through the provider failed. Told once."),
});
export type SignInMethods = z.infer<typeof SignInMethods>;

export const SignInLink = z.object({ url: z.string().describe("Works once."), expiresAt: z.string() });
export type SignInLink = z.infer<typeof SignInLink>;
