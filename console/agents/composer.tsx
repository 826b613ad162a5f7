import "./agents.css";
import type { KeyboardEvent, ReactNode } from "react";
import { api } from "../data/api.ts";
import { useDraft } from "../data/draft.ts";
import { useAction } from "../data/hooks.ts";
import { Form } from "../forms/form.tsx";
import { Button } from "../ui/button.tsx";
import { TextArea } from "../ui/inputs.tsx";
import { ErrorNotice } from "../ui/states.tsx";

interface ComposerProps {
  readonly agent: string;
  /** Without it, the message starts a new conversation. */
  readonly conversation?: string;
  /** A turn is under way, so a message can be typed but not sent. */
  readonly isWaiting?: boolean;
  onStarted?(conversation: string): unknown;
  /** Further buttons. */
  readonly children?: ReactNode;
}

export function Composer({ agent, conversation, isWaiting, onStarted, children }: ComposerProps): ReactNode {
  const [message, setMessage] = useDraft(`${agent} ${conversation ?? ""}`);
  const start = useAction(async (sent: string) => {
    const started = await api.agents.start(agent, { message: sent, conversation });
    // What was typed while the message was on its way stays.
    setMessage((draft) => (draft.startsWith(sent) ? draft.slice(sent.length) : draft));
    return started;
  });
  const isBusy = start.isPending || isWaiting;
  function send(): void {
    if (isBusy || !message.trim()) return;
    start.mutate(message, { onSuccess: (started) => onStarted?.(started.conversation) });
  }
  function sendOnEnter(event: KeyboardEvent): void {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    send();
  }
  return (
    <Form onSubmit={send}>
      <ErrorNotice error={start.error} />
      <div className="composer">
        <TextArea
          label={conversation ? "Message" : "Begin a conversation"}
          placeholder="Shift+Enter for a new line"
          className="prose"
          rows={2}
          spellCheck
          value={message}
          onChange={({ target }) => setMessage(() => target.value)}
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
