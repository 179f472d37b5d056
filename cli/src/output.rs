//! `-o`: a page for a person, or a document for a program.

use std::io::{self, Write};

use serde::Serialize;

use crate::page::{Page, Screen, is_control};

/// Within a version, fields and values may be added and none changes its meaning.
const API_VERSION: &str = "cli.gpuquota.io/v1";

#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Output {
    /// The output format [default: a table]
    #[arg(short = 'o', long = "output", value_enum)]
    pub format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a, Item> {
    api_version: &'a str,
    kind: &'a str,
    items: &'a [Item],
}

impl Output {
    pub(crate) fn is_wide(self) -> bool {
        self.format == Some(Format::Wide)
    }

    pub(crate) fn is_page(self) -> bool {
        matches!(self.format, None | Some(Format::Wide))
    }

    /// What stands between two outputs on one stream.
    pub(crate) fn separator(self) -> &'static str {
        match self.format {
            Some(Format::Json) => "",
            Some(Format::Yaml) => "---\n",
            _ => "\n",
        }
    }

    pub(crate) fn render(
        self,
        kind: &str,
        items: &[impl Serialize],
        page: impl FnOnce(Screen) -> Page,
    ) -> anyhow::Result<String> {
        let document = Document { api_version: API_VERSION, kind, items };
        let text = match self.format {
            Some(Format::Json) => serde_json::to_string_pretty(&document)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(&document)?,
            None | Some(Format::Wide) => {
                let screen = Screen::of_stdout();
                return Ok(page(screen).draw(screen));
            }
        };
        // JSON escapes only ASCII's control characters.
        Ok(text.replace(|letter| letter != '\n' && is_control(letter), "\u{fffd}"))
    }

    /// As kubectl does, an empty table is a line on standard error, and an empty document is printed.
    pub(crate) fn show(
        self,
        kind: &str,
        items: &[impl Serialize],
        when_empty: &str,
        page: impl FnOnce(Screen) -> Page,
    ) -> anyhow::Result<()> {
        if items.is_empty() && self.is_page() {
            remark(when_empty);
            return Ok(());
        }
        Ok(print(&self.render(kind, items, page)?)?)
    }
}

pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// On standard error, which may be closed.
pub(crate) fn remark(text: &str) {
    for line in text.lines() {
        let _ = writeln!(io::stderr(), "{}", crate::page::clean(line));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn documents_have_a_version_and_no_raw_control_characters() {
        let render = |format| {
            let items = ["a\x1b[2J", "\u{9b}\u{202e}", "no", "1e3"];
            Output { format: Some(format) }.render("Test", &items, |_| Page::default()).unwrap()
        };
        let (json, yaml) = (render(Format::Json), render(Format::Yaml));
        for (text, read) in [
            (&json, serde_json::from_str::<Value>(&json).unwrap()),
            (&yaml, serde_saphyr::from_str(&yaml).unwrap()),
        ] {
            assert!(text.lines().all(|line| !line.contains(is_control)), "{text:?}");
            assert_eq!(read["apiVersion"], "cli.gpuquota.io/v1");
            assert_eq!([&read["items"][0], &read["items"][3]], [&json!("a\x1b[2J"), &json!("1e3")]);
        }
    }
}
