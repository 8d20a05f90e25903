//! Lays the sections out as about one screen of text.

use anstyle::{AnsiColor, Style};
use rewake_formats::tables::metric;
use textwrap::WordSplitter;

use crate::{
    model::{Finding, Section, Verdict},
    places::Place,
    run::Run,
    text::{escape, plural},
};

/// How many findings fit on a screen.
const SCREENFUL: usize = 5;
const MIN_WIDTH: usize = 30;
const MAX_COMMAND: usize = 200;

const PLAIN: Style = Style::new();
const STRONG: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const ALERT: Style = AnsiColor::Yellow.on_default().bold();
const CALM: Style = AnsiColor::Green.on_default();

/// How to print the summary.
#[derive(Clone, Copy, Debug)]
pub struct SummaryOptions {
    /// How many findings to list for each analysis, however small they are. Without it, a screenful
    /// of those worth acting on.
    pub top: Option<usize>,
    /// The most columns in a line.
    pub width: usize,
    /// Whether to use colours.
    pub color: bool,
}

/// The summary of a run, as text for a terminal.
pub fn summary(run: &Run, sections: &[Section], options: SummaryOptions) -> String {
    let mut page = Page { text: String::new(), options };
    page.heading(run);
    let mut listed = Vec::new();
    for (section, findings) in sections.iter().zip(choose(sections, options.top)) {
        page.verdict(section);
        for &finding in &findings {
            listed.push(finding);
            page.finding(listed.len(), finding, run);
        }
        if !findings.is_empty() || !section.table.is_empty() {
            page.gap();
        }
    }
    page.closing(sections, &listed);
    page.hints(run, &listed);
    page.text.trim_end().to_owned() + "\n"
}

/// The findings to list for each section.
fn choose<'s>(sections: &'s [Section], top: Option<usize>) -> Vec<Vec<&'s Finding<'s>>> {
    if let Some(top) = top {
        return sections.iter().map(|s| s.findings.iter().take(top).collect()).collect();
    }
    let mut candidates = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        candidates.extend(section.worthwhile().enumerate().map(|(rank, f)| (rank > 0, f, index)));
    }
    // Each section's largest comes first, or redundant loads would crowd out all else.
    candidates.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.waste.weight.total_cmp(&a.1.waste.weight)));
    let mut chosen = vec![Vec::new(); sections.len()];
    for (place, (lesser, finding, index)) in candidates.into_iter().enumerate() {
        if !lesser || place < SCREENFUL {
            chosen[index].push(finding);
        }
    }
    chosen
}

struct Page {
    text: String,
    options: SummaryOptions,
}

impl Page {
    fn heading(&mut self, run: &Run) {
        let info = run.results.info();
        let mut command = info.command.join(" ");
        if let Some((cut, _)) = command.char_indices().nth(MAX_COMMAND) {
            command.replace_range(cut.., "...");
        }
        self.line(STRONG, "", &command);
        let mut totals = vec![
            plural(run.metric(metric::INSTRUCTIONS), "instruction"),
            plural(run.metric(metric::LOADS), "load"),
            plural(run.metric(metric::STORES), "store"),
            plural(run.metric(metric::THREADS), "thread"),
        ];
        if let processes @ 2.. = run.metric(metric::PROCESSES) {
            totals.push(plural(processes, "process"));
        }
        self.line(PLAIN, "", &totals.join(", "));
        if info.partial {
            self.line(ALERT, "", "Partial results: the trace is cut, so they cover only its start");
        }
        for (analysis, reason) in &info.skipped {
            self.line(ALERT, "", &format!("Skipped {analysis}: {reason}"));
        }
        self.gap();
    }

    fn verdict(&mut self, section: &Section) {
        let verdict = section.verdict();
        let style = match verdict {
            Verdict::WorthALook => ALERT,
            Verdict::SpreadThin => PLAIN,
            Verdict::Negligible => CALM,
        };
        self.line(
            style,
            "",
            &format!("{}: {}, {}", section.title, verdict.words(), section.summary),
        );
        for note in &section.notes {
            self.line(FAINT, "     ", note);
        }
        let label_width = section.table.iter().map(|row| row.0.len()).max().unwrap_or(0);
        let columns = self.width().saturating_sub(label_width + 5) / 9;
        for (label, cells) in &section.table {
            let cells: String = cells.iter().take(columns).map(|c| format!("{c:>9}")).collect();
            self.line(PLAIN, "     ", &format!("{label:label_width$}{cells}"));
        }
    }

    fn finding(&mut self, number: usize, finding: &Finding, run: &Run) {
        let (mut title, indent) = (finding.waste.percent(), "     ");
        title.extend(finding.site.map(|site| format!(" at {}", run.places.full(site))));
        title.extend(finding.object.iter().map(|object| format!(" on {object}")));
        title.extend(finding.thread.map(|thread| format!(" in thread {thread}")));
        self.line(STRONG, &format!("{number:>3}. "), &title);
        if let Some(site) = finding.site {
            self.line(FAINT, indent, &site.disassembly);
        }
        self.line(PLAIN, indent, &format!("{}.", finding.explanation));
        if let Some(path) = finding.call_path(run) {
            self.line(PLAIN, indent, &path.describe(run));
        }
        self.line(PLAIN, indent, &format!("Try: {}.", finding.fix));
    }

    fn closing(&mut self, sections: &[Section], listed: &[&Finding]) {
        self.gap();
        let all = sections.iter().flat_map(Section::worthwhile).count();
        let shown = listed.iter().filter(|finding| finding.waste.is_worthwhile).count();
        if all == 0 && !sections.is_empty() {
            self.line(CALM, "", "Found nothing worth acting on.");
        } else if all > shown {
            let more = plural((all - shown) as u64, "more finding");
            self.line(PLAIN, "", &format!("{more} worth a look: list more with --top N."));
        }
        let folded: Vec<_> = sections.iter().filter_map(|s| s.folded.as_deref()).collect();
        if !folded.is_empty() {
            let causes = "dynamic loader, call linkage, waiting, zeroing fresh memory";
            self.line(FAINT, "", &format!("Left out ({causes}): {}.", folded.join(", ")));
        }
    }

    /// How to get a more useful report.
    fn hints(&mut self, run: &Run, listed: &[&Finding]) {
        if !listed.is_empty() && run.looks_unoptimised() {
            let hint = "This looks like a build without optimisation; record one with -O2 -g.";
            self.line(ALERT, "", hint);
        }
        if listed.iter().any(|finding| {
            finding.site.is_some_and(|row| matches!(Place::of(&row.site), Place::Site(_)))
        }) {
            let hint = "For source lines, record a build with -g, or install its debug package.";
            self.line(FAINT, "", hint);
        }
    }

    fn width(&self) -> usize {
        self.options.width.max(MIN_WIDTH)
    }

    /// Ends a paragraph.
    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Adds text, escaped and wrapped. All text goes through here.
    fn line(&mut self, style: Style, lead: &str, text: &str) {
        let style = if self.options.color { style } else { PLAIN };
        let indent = " ".repeat(lead.len().max(2));
        let wrapping = textwrap::Options::new(self.width())
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&escape(text), wrapping) {
            self.text += &format!("{style}{line}{style:#}\n");
        }
    }
}
