//! Turns places in inline sources, such as `cuda.cu(7)`, into places that the caller knows.
//!
//! The sources get no `#line`, since moving a string within its Python file would then cause a
//! rebuild. A string is found in that file by its text, so it may be indented or an f-string there.

use std::collections::HashMap;

use crate::observer::Observer;
use crate::request::spec::{InlineString, Source, Spec};

/// How many characters of a line and of its neighbours must be found for a place to be trusted.
const LEAST_EVIDENCE: usize = 8;
/// How many lines to either side count as neighbours.
const NEIGHBOURS: usize = 40;
/// Later messages keep to the string's own lines, since each search reads all of the caller's files.
const MOST_SEARCHES: usize = 200;

/// A file's name or a string's label, and a line in it.
type Place = (String, usize);

pub(crate) struct InlineLines<'a> {
    spec: &'a Spec,
    /// The caller's Python files, once they have been needed.
    files: Option<Vec<(String, String)>>,
    places: HashMap<(&'static str, usize), Option<Place>>,
}

impl<'a> InlineLines<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        Self { spec, files: None, places: HashMap::new() }
    }

    pub fn rewrite(&mut self, text: &str, observer: &mut dyn Observer) -> String {
        let (mut result, mut quoted) = (String::new(), None);
        for line in text.split_inclusive('\n') {
            // gcc and clang number the lines that they quote after a message.
            let margin = line.split_once(" | ").filter(|_| line.starts_with(' '));
            if let Some((margin, code)) = margin {
                let place = quoted.zip(margin.trim().parse().ok());
                match place.and_then(|(file, number)| self.place(file, number, observer)) {
                    Some((_, number)) => result += &format!("{number:>0$} | {code}", margin.len()),
                    None => result += line,
                }
                continue;
            }
            let found =
                self.spec.strings.iter().find_map(|it| Some((it.file, mention(line, it.file)?)));
            quoted = found.map(|(file, _)| file);
            let replaced = found.and_then(|(file, (before, number, after))| {
                let (name, number) = self.place(file, number, observer)?;
                Some(format!("{before}{name}:{number}{after}"))
            });
            result += replaced.as_deref().unwrap_or(line);
        }
        result
    }

    /// `None` for a line that Ferrule wrote.
    fn place(
        &mut self,
        file: &'static str,
        line: usize,
        observer: &mut dyn Observer,
    ) -> Option<Place> {
        if let Some(place) = self.places.get(&(file, line)) {
            return place.clone();
        }
        let place = self.search(file, line, observer);
        self.places.entry((file, line)).or_insert(place).clone()
    }

    fn search(&mut self, file: &str, line: usize, observer: &mut dyn Observer) -> Option<Place> {
        let InlineString { lines, label, is_in_program, .. } =
            self.spec.strings.iter().find(|it| it.file == file && it.lines.contains(&line))?;
        let source = self.spec.sources.iter().find_map(|it| match it {
            Source::Text { name, text } if name == file => Some(String::from_utf8_lossy(text)),
            _ => None,
        })?;
        let source = source.replace("\r\n", "\n");
        let all = Vec::from_iter(source.split(['\n', '\r']).map(str::trim));
        // After a `#line`, the numbers are the user's own.
        if all.iter().any(|it| it.starts_with("#line")) {
            return None;
        }
        let (string, index) = (all.get(lines.start - 1..lines.end - 1)?, line - lines.start);
        let in_program = (*is_in_program && self.places.len() < MOST_SEARCHES).then(|| {
            let files = self.files.get_or_insert_with(|| observer.program_files());
            in_files(string, index, files)
        });
        Some(in_program.flatten().unwrap_or((label.clone(), index + 1)))
    }
}

/// The text before and after a place in `file`, and its line. The forms are `a.cu:7`, `a.cu(7)` and
/// `line 7 of a.cu`.
fn mention<'t>(line: &'t str, file: &str) -> Option<(&'t str, usize, &'t str)> {
    let starts_word = |(at, _): &(usize, &str)| *at == 0 || line[..*at].ends_with(' ');
    line.match_indices(file).filter(starts_word).find_map(|(at, _)| {
        let (before, after) = (&line[..at], &line[at + file.len()..]);
        let (before, number, after) = if let Some(rest) = after.strip_prefix(':') {
            let (number, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
            (before, number, after)
        } else if let Some(rest) = after.strip_prefix('(') {
            rest.split_once(')').map(|(number, after)| (before, number, after))?
        } else {
            before
                .strip_suffix(" of ")?
                .rsplit_once("line ")
                .map(|(before, it)| (before, it, after))?
        };
        Some((before, number.parse().ok()?, after))
    })
}

/// The one place in `files` that best matches line `index` of `string` and the lines around it.
fn in_files(string: &[&str], index: usize, files: &[(String, String)]) -> Option<Place> {
    let near = index.saturating_sub(NEIGHBOURS)..string.len().min(index + NEIGHBOURS + 1);
    let mut candidates = Vec::new();
    for (name, text) in files {
        // Text that was read or generated may share a line with the file, but not most of them.
        let (present, absent): (Vec<&&str>, Vec<_>) = string[near.clone()]
            .iter()
            .filter(|it| !it.is_empty())
            .partition(|it| text.contains(**it));
        if present.len() < absent.len() {
            continue;
        }
        let lines = Vec::from_iter(text.lines());
        for at in 0..lines.len() {
            let agrees = |other: &usize| {
                let line = (at + other).checked_sub(index).and_then(|it| lines.get(it));
                line.is_some_and(|it| it.contains(string[*other]))
            };
            let size = |other: usize| string[other].len();
            let above: usize = (near.start..index).rev().take_while(agrees).map(size).sum();
            let below: usize = (index + 1..near.end).take_while(agrees).map(size).sum();
            // A line with an escape or a placeholder is known by its neighbours on both sides.
            let own = agrees(&index).then(|| size(index)).or((above > 0 && below > 0).then_some(0));
            candidates.extend(own.map(|own| (own + above + below, name, at + 1)));
        }
    }
    let best = candidates.iter().map(|it| it.0).max().filter(|it| *it >= LEAST_EVIDENCE)?;
    candidates.retain(|it| it.0 == best);
    let [(_, name, line)] = candidates[..] else { return None };
    Some((name.clone(), line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_placed_only_where_that_is_certain() {
        let program = "A = (\nint first() {\n  return wrong;\n}\n)\nB = (\n  int second()\n  {{ return {value}; }}\n  int third();\n)\nreturn wrong;";
        let line = |string: &str, index| {
            let string = Vec::from_iter(string.split('\n'));
            in_files(&string, index, &[("a.py".into(), program.into())]).map(|(_, line)| line)
        };
        assert_eq!(line("\nint first() {\nreturn wrong;\n}", 2), Some(3));
        assert_eq!(line("int second()\n{ return 5; }\nint third();", 1), Some(8));
        assert_eq!(line("return wrong;", 0), None);
        assert_eq!(line("int other();\nint third();\nint more();", 1), None);
    }

    #[test]
    fn places_have_three_forms() {
        assert_eq!(mention("a.cu:7:2: error", "a.cu"), Some(("", 7, ":2: error")));
        assert_eq!(mention("a.cu(7): error", "a.cu"), Some(("", 7, ": error")));
        assert_eq!(mention(" at line 7 of a.cu\n", "a.cu"), Some((" at ", 7, "\n")));
        assert_eq!(mention("lib/a.cu:7: error", "a.cu"), None);
    }
}
