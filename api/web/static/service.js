const UNREACHABLE = "The service cannot be reached.";

/** Whether a request failed for want of the service, so that the same one may yet succeed. */
export const isOutage = (error) => !error.status || [502, 503, 504].includes(error.status);

export function refusal(status, body) {
  if (status === 401) location.reload();
  const error = new Error(body?.detail ?? `The service answered ${status}.`);
  return Object.assign(error, { field: body?.field, status });
}

export async function ask(method, path, body, signal) {
  const request = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { method, signal, ...request }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
  const answer = await (isJson ? response.json() : response.text());
  if (!response.ok) throw refusal(response.status, answer);
  return answer;
}

/** Uploads files under these paths, and returns the answer. Unlike fetch, XMLHttpRequest reports its progress. */
export function upload(files, onProgress) {
  const form = new FormData();
  for (const { file, path } of files) form.append("file", file, path);
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "v1/files");
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onerror = () => reject(new Error(`${UNREACHABLE} The file may be over its size limit.`));
    request.onload = () =>
      request.status < 300 ? resolve(request.response) : reject(refusal(request.status, request.response));
    request.send(form);
  });
}
