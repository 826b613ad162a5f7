import { z } from "zod";

export const MAX_APPROVERS = 100;

export const Approvers = z
  .array(z.string().trim().min(1).max(300))
  .min(1, "is empty, so nobody could decide; name a person or a group, or remove it")
  .max(MAX_APPROVERS)
  .describe("The people, or groups of `oidc.groups`, who may decide. Default: any approver or admin.");
