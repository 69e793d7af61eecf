// The scan page's viewer, which changes nothing.

import { showCommands } from "./commands.js";
import { element } from "./dom.js";
import { addEnFaceClicks, addNavigation } from "./navigation.js";
import { Viewer } from "./viewer.js";

const viewer = await Viewer.open({ prefetch: 3 });
if (viewer) {
  addNavigation(viewer);
  await viewer.loadResult(false);
  showCommands();
  await viewer.loadEnFace();
  addEnFaceClicks(viewer);
}
element("viewer", HTMLElement).ariaBusy = "false";
