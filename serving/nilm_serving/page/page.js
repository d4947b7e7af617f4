// Shows the view that the URL's fragment names.
import { energyView } from "./energy.js";
import { identifyView } from "./identify.js";
import { liveView } from "./live.js";
import { Status, byId, say } from "./parts.js";
import { call } from "./service.js";

function show(views, first) {
  const asked = location.hash.slice(1);
  const chosen = Object.hasOwn(views, asked) ? asked : first;
  for (const [name, view] of Object.entries(views)) {
    byId(`${name}-view`).hidden = name !== chosen;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === chosen ? "page" : null;
    if (name !== chosen) view.leave?.();
  }
  document.title = `${byId(`${chosen}-view`).querySelector("h1").textContent} · NILM service`;
  views[chosen].enter?.();
}

new Status("start-status").run("Calling the service…", async (signal) => {
  const about = await call("page/about", { signal });
  const views = { identify: identifyView(about), energy: energyView(about), live: liveView(about) };
  say("model", about.model_version ? `Model ${about.model_version}` : "No model");
  const first = about.model_version ? "identify" : "energy";
  addEventListener("hashchange", () => show(views, first));
  show(views, first);
});
