import type { AuthOf } from "../../../proto/config/connection.ts";
import { MIN_SECRET_LENGTH } from "../../masking/forms.ts";
import type { Credential } from "../credential.ts";

/** APIs that take the key as the Basic user name put one of these, or next to nothing, in the password. */
const PLACEHOLDER_PASSWORDS = ["x-oauth-basic", "api_token"];
const MIN_KEY_AS_USER_LENGTH = 16;

export function basic({ user, password }: AuthOf<"basic">): Credential {
  const pair = `${user}:${password}`;
  const placeholder = password.length < MIN_SECRET_LENGTH || PLACEHOLDER_PASSWORDS.includes(password);
  // Any other user name is an account id, which honest replies are full of.
  const userIsKey = password === "" || (placeholder && user.length >= MIN_KEY_AS_USER_LENGTH);
  return {
    headers: ["Authorization", `Basic ${Buffer.from(pair).toString("base64")}`],
    secrets: [pair, userIsKey ? user : password],
  };
}
