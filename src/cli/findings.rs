//! How `check` and `status` show findings, and what those do to the exit status.

use indexmap::IndexMap;
use serde::Serialize;

use super::{Exit, manifest::Place, output};
use crate::{
    rules::finding::{Code, Finding, Severity},
    text::printable,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Reporting {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    /// Exit 1 on advice too
    #[arg(long)]
    strict: bool,
}

#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(flatten)]
    pub place: Option<Place>,
}

impl From<Finding> for Located {
    fn from(finding: Finding) -> Self {
        Self { finding, place: None }
    }
}

impl Reporting {
    /// Prints `report` as JSON. Or it prints `text` and then the findings, with the errors last so that they are
    /// seen.
    pub fn print(&self, report: &impl Serialize, text: String, findings: &[Located]) -> anyhow::Result<Exit> {
        let of = |severity| findings.iter().filter(move |each| each.finding.severity == severity);
        let errors = of(Severity::Error).count();
        let advice = of(Severity::Advice).count();
        if self.output == OutputFormat::Json {
            output::print_json(report)?;
        } else {
            let lines: String = grouped(of(Severity::Advice)).chain(of(Severity::Error).map(line)).collect();
            let plural = if errors == 1 { "" } else { "s" };
            output::print(&(text + &lines + &format!("{errors} error{plural}, {advice} advice\n")))?;
        }
        Ok(if errors > 0 || (self.strict && advice > 0) { Exit::Refused } else { Exit::Fine })
    }
}

/// Collapses advice that repeats. Each warning and each forbidden read says something else, so those stay apart.
fn grouped<'a>(advice: impl Iterator<Item = &'a Located>) -> impl Iterator<Item = String> {
    const MOST_APART: usize = 3;
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for each in advice {
        let Finding { code, message, .. } = &each.finding;
        groups
            .entry((code, matches!(code, Code::Warning | Code::Forbidden).then_some(message)))
            .or_default()
            .push(each);
    }
    groups.into_values().map(|group| match group.len() {
        ..=MOST_APART => group.into_iter().map(line).collect(),
        count => format!("{}        and {} more like it, which -o json lists\n", line(group[0]), count - 1),
    })
}

fn line(Located { finding, place }: &Located) -> String {
    let (style, label) = match finding.severity {
        Severity::Error => (output::BAD, "error"),
        Severity::Advice => (output::NOTABLE, "advice"),
    };
    let place = place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
    format!("{style}{label}{style:#}: {}{finding}\n", printable(&place))
}
