// What the page reads from a job's log, whose form is set in api/store/log.py.

/** Splits a log into entries. An entry's further lines are indented. */
const entriesOf = (log) =>
  log.trimEnd().split(/\n(?! )/).filter(Boolean).map((entry) => {
    const space = entry.indexOf(" ");
    return { at: Date.parse(entry.slice(0, space)), text: entry.slice(space + 1).replaceAll("\n    ", "\n") };
  });

export const warningsIn = (log) => entriesOf(log).flatMap(({ text }) => text.match(/^Warning: (.*)/s)?.[1] ?? []);

/** Returns the seconds that a job ran before it was last resumed. The pauses do not count. */
export function secondsBeforeResuming(log) {
  let [total, start, last] = [0, null, null];
  for (const { at, text } of entriesOf(log)) {
    if (text === "Reloaded.") [total, start] = [total + (start ? last - start : 0), null];
    else if (/^Worker \w+ is reading/.test(text)) start ??= at;
    last = at;
  }
  return total / 1000;
}
