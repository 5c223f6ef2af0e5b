const form = document.querySelector("form");
const WRONG = "That is not the token. Ask whoever runs the service.";

/** Signs in, or returns why not. */
async function signIn(token) {
  if (/[^\x20-\xff]/.test(token)) return WRONG; // No header can hold it.
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(form.dataset.route, { method: "POST", headers }).catch(() => null);
  if (!response) return "The service cannot be reached. Check the network, and try again.";
  if (response.ok) return null;
  return response.status === 401 ? WRONG : `The service answered ${response.status}. Try again later.`;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const problem = await signIn(form.querySelector("input").value.trim());
  if (problem) Object.assign(form.querySelector(".error"), { textContent: problem, hidden: false });
  else location.reload();
};
