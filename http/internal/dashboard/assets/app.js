import { call, token } from "./api.js";
import { el, field, form, section } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";
import { visible } from "./visible.js";

const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");

// Each route returns the page's title, the navigation link to highlight, and the function that builds the page.
const routes = {
  "/": () => ["Overview", "#/", overviewPage],
  "/topics": () => ["Topics", "#/topics", topicsPage],
  "/topic": (query) => [query.get("name") ?? "", "#/topics", topicPage],
  "/groups": () => ["Groups", "#/groups", groupsPage],
  "/group": (query) => [query.get("id") ?? "", "#/groups", groupPage],
};

let leaving = new AbortController();
let signingIn = false;

function open(title, link, page) {
  leaving.abort();
  leaving = new AbortController();
  const heading = el("h1", { tabindex: -1 }, visible(title));
  const problem = el("p", { class: "bad", role: "alert" });
  main.replaceChildren(heading, problem, ...page({ title, problem, signal: leaving.signal }));
  document.title = `${heading.textContent} · Pico`;
  signOut.hidden = !token.get();
  for (const a of document.querySelectorAll("nav a")) {
    a.ariaCurrent = a.getAttribute("href") === link ? "page" : null;
  }
  return heading;
}

function navigate() {
  const [path, search] = location.hash.slice(1).split(/\?(.*)/s);
  signingIn = false;
  return open(...routes[Object.hasOwn(routes, path) ? path : "/"](new URLSearchParams(search)));
}

async function signIn(fields) {
  token.set(fields.token.replace(/[^!-~]/g, ""));
  try {
    await call("admin/groups", { query: { limit: 1 } }); // checks the token: any valid token may list groups
  } catch (error) {
    token.clear();
    throw error;
  }
  navigate().focus();
}

addEventListener("unauthenticated", () => {
  if (signingIn) return;
  signingIn = true;
  token.clear();
  open("Sign in", "", () => [
    section("This node needs a token",
      el("p", { class: "quiet" }, "Create a token with pico auth issue. The dashboard remembers it until you close this tab."),
      form(signIn, field("Token", { name: "token", type: "password", required: true }, true), el("button", { class: "primary" }, "Sign in"))),
  ]);
  main.querySelector("input").focus();
});
signOut.addEventListener("click", () => (token.clear(), navigate().focus()));
addEventListener("hashchange", () => navigate().focus());
navigate();
