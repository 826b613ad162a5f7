import "./agents.css";
import { type KeyboardEvent, type ReactNode, useState } from "react";
import { api } from "../data/api.ts";
import { useAction } from "../data/hooks.ts";
import { Form } from "../forms/form.tsx";
import { Button } from "../ui/button.tsx";
import { TextArea } from "../ui/field.tsx";
import { Problem } from "../ui/states.tsx";

interface ComposerProps {
  readonly agent: string;
  /** Default: a new one. */
  readonly conversation?: string;
  /** A turn is under way, so a message can be typed but not sent. */
  readonly isWaiting?: boolean;
  onBegun?(conversation: string): unknown;
  /** Further buttons. */
  readonly children?: ReactNode;
}

export function Composer({ agent, conversation, isWaiting, onBegun, children }: ComposerProps): ReactNode {
  const [message, setMessage] = useState("");
  const begin = useAction(() => api.agents.start(agent, { message, conversation }));
  const isBusy = begin.isPending || isWaiting;
  function send(): void {
    if (isBusy || !message.trim()) return;
    begin.mutate(undefined, {
      onSuccess(begun) {
        setMessage("");
        onBegun?.(begun.conversation);
      },
    });
  }
  function sendOnEnter(event: KeyboardEvent): void {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    send();
  }
  return (
    <Form onSubmit={send}>
      <Problem error={begin.error} />
      <div className="composer">
        <TextArea
          label={conversation ? "Message" : "Begin a conversation"}
          placeholder="Enter sends, and Shift+Enter begins a new line"
          className="prose"
          rows={2}
          spellCheck
          value={message}
          onChange={({ target }) => setMessage(target.value)}
          onKeyDown={sendOnEnter}
        />
        {children}
        <Button type="submit" kind="primary" busy={isBusy}>
          Send
        </Button>
      </div>
    </Form>
  );
}
