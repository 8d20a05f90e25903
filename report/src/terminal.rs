//! Lays the sections out as about one screen of text.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anstyle::{AnsiColor, Style};
use rewake_formats::tables::SiteColumns;
use textwrap::WordSplitter;

use crate::{
    model::{Finding, Section, Verdict, ranked},
    places::{Place, abbreviated, in_c_library, memory, short_function, tail},
    run::Run,
    sources::{Sources, Withheld},
    text::{escape, percent, plural, shorten},
    verdict::conclusion,
};

/// How many findings fit on a screen. Any others get only their first line.
const SCREENFUL: usize = 5;
/// So do all but the first few, once the summary has this many lines.
const FULL_LINES: usize = 38;
const ALWAYS_FULL: usize = 3;
const MIN_WIDTH: usize = 30;
const MAX_COMMAND: usize = 200;
const MAX_SOURCE: usize = 150;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const ALERT: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const CALM: Style = AnsiColor::Green.on_default();

/// The source files that could not be shown.
type Files = BTreeMap<String, Withheld>;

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
pub fn summary(
    run: &Run,
    sections: &[Section],
    sources: &Sources,
    options: SummaryOptions,
) -> String {
    let mut page = Page { text: String::new(), options };
    let mut withheld = Files::new();
    page.heading(run);
    // Beside other analyses, the figures of one with nothing to act on would fill the screen.
    let is_alone = sections.iter().all(|section| section.analysis == sections[0].analysis);
    for section in sections {
        page.verdict(section);
        let is_asked =
            options.top.is_some() || section.analysis == "reuse" && !run.filter.caches.is_empty();
        if is_alone
            || is_asked
            || section.waste.is_worthwhile
            || section.worthwhile().next().is_some()
        {
            page.figures(section);
        }
    }
    if let Some(phases) = &run.phases {
        phases.print(&mut page, sections.is_empty() || options.top.is_some());
    }
    let mut is_brief = false;
    let listed = choose(sections, options.top);
    for (number, finding) in (1..).zip(&listed) {
        let section = sections.iter().find(|section| section.kind == finding.kind);
        if !is_brief {
            page.gap();
        }
        let is_full = || number > ALWAYS_FULL && page.text.lines().count() > FULL_LINES;
        is_brief = options.top.is_none() && (number > SCREENFUL || is_full());
        page.title(number, section.map_or("", |section| section.title), finding, run);
        if !is_brief {
            let line = finding.site.and_then(|row| source_line(&row.site, sources, &mut withheld));
            page.details(finding, line, run);
        }
    }
    page.closing(run, sections, &listed);
    page.hints(run, &listed, &withheld);
    page.text.trim_end().to_owned() + "\n"
}

/// A site's line, if it is certain to be the one that was compiled, or the user has said where it is.
fn source_line(site: &SiteColumns, sources: &Sources, withheld: &mut Files) -> Option<String> {
    let (file, line) = site.file.as_ref().zip(site.line)?;
    let text = sources.read(file);
    let doubt = text
        .as_ref()
        .map_or_else(|&why| Some(why), |text| (!text.is_checked).then_some(Withheld::Unchecked));
    // Nobody expects the sources of the system's libraries.
    let is_system =
        in_c_library(site) || file.starts_with("/usr/") && !file.starts_with("/usr/src/");
    if sources.is_mapped(file) || !is_system {
        withheld.extend(doubt.map(|why| (file.to_string(), why)));
    }
    let lines = text.ok().filter(|text| text.is_checked || sources.is_mapped(file))?.lines;
    let words = lines.get(usize::try_from(line).ok()?.checked_sub(1)?)?.split_whitespace();
    Some(shorten(&words.collect::<Vec<_>>().join(" "), MAX_SOURCE))
}

/// The function that wastes most, with its amount: a lead where no single line stands out.
fn main_function<'s>(section: &Section<'s>) -> Option<(&'s str, u64)> {
    let mut sums = BTreeMap::<_, u64>::new();
    let listed = section.findings.iter().filter_map(|it| Some((it.site?, it.waste.amount)));
    let mut amounts = HashMap::<_, u64>::new();
    for (row, amount) in listed.chain(section.unlisted.iter().copied()) {
        let Some(name) = row.site.outer_function.as_deref() else { continue };
        let sum = amounts.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    for (name, amount) in amounts {
        let sum = sums.entry(abbreviated(name)).or_default();
        *sum = sum.saturating_add(amount);
    }
    sums.into_iter()
        .max_by_key(|&(_, sum)| sum)
        .filter(|&(_, sum)| sum >= section.waste.amount / 10)
}

/// The findings to list.
fn choose<'s>(sections: &'s [Section], top: Option<usize>) -> Vec<&'s Finding<'s>> {
    if let Some(top) = top {
        return ranked(sections.iter().flat_map(|section| section.findings.iter().take(top)));
    }
    // Each section's largest comes first, or redundant loads would crowd out all else.
    let largest = ranked(sections.iter().filter_map(|section| section.worthwhile().next()));
    let others = ranked(sections.iter().flat_map(|section| section.worthwhile().skip(1)));
    let room = SCREENFUL.saturating_sub(largest.len());
    largest.into_iter().chain(others.into_iter().take(room)).collect()
}

pub(crate) struct Page {
    pub text: String,
    pub options: SummaryOptions,
}

impl Page {
    fn heading(&mut self, run: &Run) {
        self.line(STRONG, "", &shorten(&run.results.info().command.join(" "), MAX_COMMAND));
        self.line(PLAIN, "", &run.totals());
        for warning in run.filter.describe().into_iter().chain(run.warnings()) {
            self.line(ALERT, "", &warning);
        }
        self.gap();
    }

    fn verdict(&mut self, section: &Section) {
        let verdict = section.verdict();
        let style = match verdict {
            Verdict::WorthALook => ALERT,
            Verdict::SpreadThin | Verdict::Inconclusive => PLAIN,
            Verdict::Negligible => CALM,
        };
        let mut text = format!("{}: {}, {}", section.title, verdict.words(), section.summary);
        if verdict == Verdict::SpreadThin
            && let Some((function, amount)) = main_function(section)
        {
            text += &format!(
                "; no line stands out, but {} of it is in {}",
                percent(amount, section.waste.amount),
                short_function(function, MAX_SOURCE)
            );
        }
        self.line(style, "", &text);
    }

    fn figures(&mut self, section: &Section) {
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

    fn title(&mut self, number: usize, kind: &str, finding: &Finding, run: &Run) {
        let mut title = format!("{kind}: {}", finding.waste.percent());
        title.extend(finding.site.map(|site| format!(" at {}", run.places.full(site))));
        title.extend(finding.object.iter().map(|object| format!(" on {}", memory(object))));
        title.extend(finding.thread.map(|thread| format!(" in thread {thread}")));
        self.line(STRONG, &format!("{number:>3}. "), &title);
    }

    fn details(&mut self, finding: &Finding, line: Option<String>, run: &Run) {
        let indent = "     ";
        if let Some(site) = finding.site {
            let source = line.map(|line| format!("{line}    "));
            self.line(FAINT, indent, &(source.unwrap_or_default() + &site.disassembly));
        }
        self.line(PLAIN, indent, &format!("{}.", finding.explanation));
        if let Some(path) = finding.call_path(run) {
            self.line(PLAIN, indent, &path.describe(run));
        }
        self.line(PLAIN, indent, &format!("Try: {}.", finding.fix));
    }

    fn closing(&mut self, run: &Run, sections: &[Section], listed: &[&Finding]) {
        self.gap();
        let all = sections.iter().flat_map(Section::worthwhile).count();
        let shown = listed.iter().filter(|finding| finding.waste.is_worthwhile).count();
        if let Some(conclusion) = conclusion(run, sections) {
            self.line(if conclusion.is_all_clear { CALM } else { PLAIN }, "", &conclusion.text);
        } else if all > shown {
            let more = plural((all - shown) as u64, "more finding");
            self.line(PLAIN, "", &format!("{more} worth a look: --top N lists N of each kind."));
        }
        if listed.iter().any(|finding| finding.kind != listed[0].kind) {
            self.line(
                FAINT,
                "",
                "Each percentage is of its own kind's whole, not of the run time.",
            );
        }
        let folded: Vec<_> = sections.iter().filter_map(|s| s.folded.as_deref()).collect();
        if !folded.is_empty() {
            let causes = "loader, libc, call linkage, waiting, fresh or reused memory";
            self.line(FAINT, "", &format!("Left out ({causes}): {}.", folded.join(", ")));
        }
    }

    /// How to get a more useful report.
    fn hints(&mut self, run: &Run, listed: &[&Finding], withheld: &Files) {
        if !listed.is_empty() && run.looks_unoptimised() {
            let hint = "This looks like a build without optimisation; record one with -O2 -g.";
            self.line(ALERT, "", hint);
        }
        for (file, reason) in withheld {
            let style =
                if matches!(reason, Withheld::Missing | Withheld::Outside) { FAINT } else { ALERT };
            // A map is mended by looking at the recorded path.
            let needs_path = matches!(reason, Withheld::Unmapped | Withheld::MissingInMap);
            let file = if needs_path { file } else { tail(file, 1) };
            self.line(style, "", &format!("{file} {}.", reason.words()));
        }
        let sites = listed.iter().filter_map(|finding| Some(&finding.site?.site));
        let modules: BTreeSet<_> = (sites.filter(|site| matches!(Place::of(site), Place::Site(_))))
            .filter_map(|site| site.module.as_deref())
            .collect();
        if !modules.is_empty() {
            let modules = Vec::from_iter(modules).join(", ");
            let fix = "build it with -g, or install its debug package";
            self.line(FAINT, "", &format!("Some code in {modules} has no source lines: {fix}."));
        }
    }

    fn width(&self) -> usize {
        self.options.width.max(MIN_WIDTH)
    }

    /// Ends a paragraph.
    pub fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Adds text, escaped and wrapped. All text goes through here.
    pub fn line(&mut self, style: Style, lead: &str, text: &str) {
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
