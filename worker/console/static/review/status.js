// What the review page says about the draft and the signature, with the remedy for each obstacle.

/** @import { Draft } from "./draft.js" */
/** @import { Scan } from "./scan.js" */
import { localTime } from "../console.js";
import { messageOf } from "./api.js";
import { addCommands } from "./commands.js";
import { element, showText } from "./dom.js";

/** @type {(scan: Scan, draft: Draft) => void} */
export function addRemedies(scan, draft) {
  /** @type {(act: () => unknown) => import("./commands.js").Command} */
  const thenReload = (act) => ({
    keys: [],
    run: async () => {
      try {
        await act();
        location.reload();
      } catch (error) {
        showText("viewer-note", messageOf(error));
      }
    },
  });
  addCommands({
    "take-over": thenReload(() => draft.takeOver()),
    reload: thenReload(() => null),
    prepare: thenReload(() => scan.api.send("POST", "review/prepare")),
    discard: thenReload(() => draft.discard()),
  });
}

/** @param {Draft} draft */
export function showStatus(draft) {
  const { signature, held } = draft.review;
  const [text, remedy] = obstacle(draft);
  element("obstacle", HTMLElement).hidden = !text;
  showText("obstacle-text", text);
  for (const button of element("obstacle", HTMLElement).querySelectorAll("button")) {
    button.hidden = button.dataset.command !== remedy;
  }
  const signed = signature && `Signed by ${signature.reviewer}, ${localTime(signature.at)}`;
  showText("signature", signed ?? (held ? "Held until it is signed" : "Not signed"));
  element("signature", HTMLElement).className = `pill ${signed ? "good" : held ? "caution" : "plain"}`;
  showText("signature-reason", signature?.reason ? `Reason given: ${signature.reason}` : "");
  const saved = draft.revision ? "Draft saved" : "";
  showText("saved", draft.isSaved ? saved : draft.problem ? "Not saved" : "Saving…");
  element("ask-discard", HTMLElement).hidden = !(draft.revision && draft.canSign);
}

/**
 * Return what keeps the reviewer from mending, if anything, and the command that removes it.
 * @param {Draft} draft
 */
function obstacle({ review, editor, isOutdated, problem, isSaved }) {
  const lost = isSaved ? "" : " Your last change was not saved.";
  if (editor) {
    const text = `${editor.name} has been editing this scan since ${localTime(editor.since)}.`;
    return [text + lost, review.may_review ? "take-over" : ""];
  }
  if (isOutdated) return [problem + lost, "reload"];
  if (problem) return [`The draft is not saved. ${problem}`, ""];
  if (review.is_queued) return ["This scan is being analysed. The page will reload by itself.", ""];
  if (review.result === null) return ["This scan has no result to review.", ""];
  if (!review.may_review) return ["Mending and signing need the reviewer role.", ""];
  if (review.needs_analysis) {
    return ["This result cannot be mended: it has no stored lines, or an earlier model made it.", "prepare"];
  }
  if (!review.can_edit) return ["This scan failed before it had lines to mend. You can sign or reject it.", ""];
  return ["", ""];
}
