//! Text for a person. It is cleaned as it is drawn, so none can carry a terminal's control codes.

pub(crate) mod bar;

use std::{
    env,
    io::{self, IsTerminal},
};

use anstyle::{AnsiColor, Style};

const GAP: &str = "  ";

/// What standard output can show.
#[derive(Clone, Copy, Default)]
pub(crate) struct Screen {
    pub is_terminal: bool,
    pub colour: bool,
    pub unicode: bool,
}

impl Screen {
    pub(crate) fn of_stdout() -> Self {
        Self::new(io::stdout().is_terminal(), |name| env::var(name).ok())
    }

    fn new(is_terminal: bool, variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        let is_terminal = is_terminal && set("TERM").is_none_or(|term| term != "dumb");
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
        Self {
            is_terminal,
            colour: is_terminal && set("NO_COLOR").is_none(),
            unicode: locale.to_lowercase().replace('-', "").contains("utf8"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
    Notable,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Notable => AnsiColor::Cyan.on_default(),
        }
    }

    pub(crate) fn on(self, text: impl ToString) -> Text {
        Text(vec![(self, clean(&text.to_string()))])
    }
}

/// Part of a line.
#[derive(Clone, Default)]
pub(crate) struct Text(Vec<(Tone, String)>);

pub(crate) fn plain(text: impl ToString) -> Text {
    Tone::Plain.on(text)
}

/// `-` stands for a figure that is not known.
pub(crate) fn known(text: Option<impl ToString>) -> Text {
    text.map_or_else(|| plain("-"), plain)
}

impl Text {
    pub(crate) fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }
}

/// Whether it could move a terminal's cursor, or reorder what is shown.
pub(crate) fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line with no control characters.
pub(crate) fn clean(text: &str) -> String {
    let shown = |letter: char| match letter {
        '\n' | '\t' => ' ',
        _ if is_control(letter) => char::REPLACEMENT_CHARACTER,
        _ => letter,
    };
    text.chars().map(shown).collect()
}

/// `1 pod`, `2 pods`.
pub(crate) fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The two largest units, as in kubectl's ages.
pub(crate) fn span(seconds: i64) -> String {
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m{}s", seconds % 60),
        (0, hours, minutes) => format!("{hours}h{minutes}m"),
        (days, hours, _) => format!("{days}d{hours}h"),
    }
}

/// Columns, each with its heading.
pub(crate) struct Table<'a, Row> {
    rows: &'a [Row],
    columns: Vec<Vec<Text>>,
}

impl<'a, Row> Table<'a, Row> {
    pub(crate) fn new(rows: &'a [Row]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    pub(crate) fn column(&mut self, heading: &str, cell: impl Fn(&Row) -> Text) {
        let cells = [plain(heading)].into_iter().chain(self.rows.iter().map(cell));
        self.columns.push(cells.collect());
    }
}

#[derive(Default)]
pub(crate) struct Page(Vec<Text>);

impl Page {
    pub(crate) fn line(&mut self, text: Text) {
        self.0.push(text);
    }

    pub(crate) fn gap(&mut self) {
        self.0.push(Text::default());
    }

    pub(crate) fn table<Row>(&mut self, table: Table<Row>, headings: bool) {
        let mut lines = vec![Text::default(); table.rows.len() + 1];
        let last = table.columns.len().saturating_sub(1);
        for (index, column) in table.columns.into_iter().enumerate() {
            let width = column.iter().map(Text::width).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(column) {
                let padding = " ".repeat(width - cell.width()) + GAP;
                line.0.extend(cell.0);
                line.0.extend((index < last).then_some((Tone::Plain, padding)));
            }
        }
        self.0.extend(lines.into_iter().skip(usize::from(!headings)));
    }

    pub(crate) fn draw(&self, screen: Screen) -> String {
        let mut drawn = String::new();
        for line in &self.0 {
            for (tone, text) in &line.0 {
                let tone = if screen.colour && !text.is_empty() { *tone } else { Tone::Plain };
                drawn += &format!("{0}{text}{0:#}", tone.style());
            }
            drawn.push('\n');
        }
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_needs_a_terminal_and_no_objection() {
        let colour = |is_terminal, set: (&str, &str)| {
            Screen::new(is_terminal, |name| (name == set.0).then(|| set.1.into())).colour
        };
        assert!(colour(true, ("TERM", "xterm")) && colour(true, ("NO_COLOR", "")));
        assert!(!colour(false, ("TERM", "xterm")));
        assert!(!colour(true, ("NO_COLOR", "1")) && !colour(true, ("TERM", "dumb")));
    }

    #[test]
    fn columns_line_up_whatever_their_colour_and_control_codes_are_dropped() {
        let rows = ["a\x1b[2J\u{9b}\u{202e}\n", "b"];
        let mut table = Table::new(&rows);
        table.column("NAME", |row| Tone::Bad.on(row));
        table.column("N", |row| plain(row.len()));
        let mut page = Page::default();
        page.table(table, true);
        assert_eq!(page.draw(Screen::default()), "NAME      N\na�[2J��   11\nb         1\n");
        let coloured = page.draw(Screen { colour: true, ..Screen::default() });
        assert!(coloured.ends_with("\x1b[31mb\x1b[0m         1\n"), "{coloured:?}");
    }
}
