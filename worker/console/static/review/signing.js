// Sign or reject the result, or go on to the next scan without doing either.

/** @import { Draft } from "./draft.js" */
/** @import { Scan } from "./scan.js" */
import { messageOf } from "./api.js";
import { addCommands } from "./commands.js";
import { element, showText } from "./dom.js";
import { showList } from "./numbers.js";

/** @param {number | null} scan */
const addressOf = (scan) => (scan ? `/scans/${scan}/review` : "/review");

/** @type {(scan: Scan, draft: Draft) => void} */
export function addSigning(scan, draft) {
  const dialog = element("sign", HTMLDialogElement);
  const reason = element("sign-reason", HTMLInputElement);
  const button = element("sign-confirm", HTMLButtonElement);
  let rejects = false;

  const describe = () => {
    const { passed, changes } = scan.numbers ?? { passed: false, changes: [] };
    let text = changes.length ? "A new version is made, with these changes:" : "Nothing was changed.";
    if (!passed) text = "The scan fails a quality check. Signing confirms that it has no numbers.";
    if (rejects) text = "Its numbers are withheld, and the report gives your reason.";
    showText("sign-summary", draft.isSaved ? text : "Saving the draft…");
    showList("sign-changes", rejects || !draft.isSaved ? [] : changes);
  };
  const open = (/** @type {boolean} */ isRejection) => {
    rejects = isRejection;
    reason.required = rejects || scan.state.accepted.length > 0;
    showText("sign-title", rejects ? "Reject this scan" : "Sign this result");
    showText("sign-reason-label", reason.required ? "Reason" : "Comment (optional)");
    showText("sign-error", "");
    button.textContent = rejects ? "Reject" : "Sign";
    button.classList.toggle("danger", rejects);
    describe();
    dialog.showModal();
  };
  const sign = async () => {
    await draft.save();
    if (!draft.isSaved) throw new Error(`The draft is not saved. ${draft.problem}`);
    const { revision, review } = draft;
    const body = { result: review.result, revision, reason: reason.value.trim(), reject: rejects };
    const { next_scan } = await scan.api.send("POST", "review/sign", body);
    draft.isClosed = true;
    location.assign(`${addressOf(next_scan)}?${rejects ? "rejected" : "signed"}=${review.scan}`);
  };

  draft.addEventListener("change", () => dialog.open && describe());
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    button.disabled = true;
    sign().catch((error) => {
      showText("sign-error", messageOf(error));
      button.disabled = false;
    });
  });
  addCommands({
    sign: { keys: ["s"], isEnabled: () => draft.canSign, run: () => open(false) },
    reject: { keys: ["R"], isEnabled: () => draft.canSign, run: () => open(true) },
    next: {
      keys: ["n"],
      run: () => draft.save().then(() => location.assign(addressOf(draft.review.next_scan))),
    },
  });
}
