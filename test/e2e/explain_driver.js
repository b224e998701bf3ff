// What test_explain.py adds to a page, to use it as a reader would.

const failures = [];
addEventListener("error", (event) => failures.push(event.message));

const settle = () => new Promise((resolve) => setTimeout(resolve, 50));
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);

async function click(selector, text = "") {
  const found = [...document.querySelectorAll(selector)].find((e) => e.textContent.includes(text));
  if (!found) throw new Error(`there is no ${selector} with "${text}"`);
  found.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
  await settle();
}

async function press(key) {
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  await settle();
}

async function drive(steps) {
  await settle();
  const result = await steps().catch((error) => ({ error: String(error) }));
  const output = document.body.appendChild(document.createElement("output"));
  output.id = "result";
  output.textContent = JSON.stringify(failures.length ? { error: failures.join() } : result);
}
