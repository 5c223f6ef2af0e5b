document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const headers = { Authorization: `Bearer ${document.querySelector("input").value.trim()}` };
  const response = await fetch("sign-in", { method: "POST", headers }).catch(() => null);
  if (response?.ok) location.reload();
  else document.querySelector(".error").hidden = false;
};
