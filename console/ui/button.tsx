import { type ComponentProps, type MouseEvent, type ReactNode, useState } from "react";
import { Link, type LinkProps } from "react-router";
import { SECOND } from "../../proto/units.ts";

export type ButtonKind = "plain" | "primary" | "danger" | "quiet";

interface ButtonProps extends ComponentProps<"button"> {
  readonly kind?: ButtonKind;
  /** A busy button ignores presses, but keeps the keyboard's focus, which a disabled button would lose. */
  readonly busy?: boolean;
}

export function Button({ kind = "plain", busy, onClick, ...rest }: ButtonProps): ReactNode {
  function click(event: MouseEvent<HTMLButtonElement>): void {
    // After a quick reply, the second click of a double click would act again, or on the dialog that came next.
    const isDoubleClick = event.detail > 1 && (kind === "primary" || kind === "danger" || busy !== undefined);
    if (busy || isDoubleClick) event.preventDefault();
    else onClick?.(event);
  }
  return (
    <button type="button" className={`button ${kind}`} aria-disabled={busy || undefined} onClick={click} {...rest} />
  );
}

export function LinkButton({ kind = "plain", ...rest }: LinkProps & { kind?: ButtonKind }): ReactNode {
  return <Link className={`button ${kind}`} {...rest} />;
}

/** Browsers give the clipboard only to pages on HTTPS or on this machine. */
export function CopyButton({ text }: { text: string }): ReactNode {
  const [label, setLabel] = useState("Copy");
  async function copy(): Promise<void> {
    setLabel(
      await navigator.clipboard.writeText(text).then(
        () => "Copied",
        () => "Not allowed",
      ),
    );
    setTimeout(() => setLabel("Copy"), 2 * SECOND);
  }
  return isSecureContext && <Button onClick={copy}>{label}</Button>;
}
