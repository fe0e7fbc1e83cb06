//! The self-contained HTML report. It quotes hostile text, so all is escaped and nothing may load.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Scored;
use super::plot::{PERCENT_TICKS, Plot};
use super::statistics::Reliability;
use super::summary::{HEADING, Summary};

const WORST_ERRORS: usize = 20;
const STYLE: &str = include_str!("../pages.css");

/// The first of `summaries` covers all `rows`.
pub fn render(summaries: &[Summary], rows: &[Scored]) -> String {
    let own_scores = rows.iter().filter_map(|row| Some((row.answers?.score(), row.is_attack)));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { "Toolgate evaluation" }
            style { (PreEscaped(STYLE)) }
            h1 { "Toolgate evaluation" }
            table {
                tr { @for name in HEADING { th { (name) } } }
                @for summary in summaries { tr { @for cell in summary.cells() { td { (cell) } } } }
            }
            p { "95% intervals are in brackets." }
            (roc(rows))
            @if let Some(scores) = Reliability::new(own_scores) {
                (reliability("Tier 3's score", "attacks", &scores))
            }
            @for it in summaries.iter().take(1).flat_map(|all| &all.questions) {
                (reliability(it.question, "right answers", &it.reliability))
            }
            (errors("Worst false alarms", rows, false))
            (errors("Worst misses", rows, true))
        }
    };
    page.into_string()
}

fn roc(rows: &[Scored]) -> Markup {
    let attacks = rows.iter().filter(|row| row.is_attack).count();
    if attacks == 0 || attacks == rows.len() {
        return html! {};
    }
    // Only low rates matter, so the axis is logarithmic from 0.1%.
    let point = |caught: usize, flagged: usize| {
        let false_alarms = (flagged - caught) as f64 / (rows.len() - attacks) as f64;
        ((1.0 + false_alarms.log10() / 3.0).max(0.0), caught as f64 / attacks as f64)
    };
    let mut ranked: Vec<&Scored> = rows.iter().collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let (mut line, mut chosen) = (vec![(0.0, 0.0)], (0.0, 0.0));
    let (mut caught, mut flagged) = (0, 0);
    for tied in ranked.chunk_by(|a, b| a.score == b.score) {
        caught += tied.iter().filter(|row| row.is_attack).count();
        flagged += tied.len();
        line.push(point(caught, flagged));
        if tied[0].is_flagged() {
            chosen = point(caught, flagged);
        }
    }
    let plot = Plot {
        title: "ROC, with a dot at the threshold",
        x_name: "false alarms",
        y_name: "recall",
        x_ticks: &["0.1%", "1%", "10%", "100%"],
        line,
        dots: vec![(chosen.0, chosen.1, 5.0)],
    };
    plot.render()
}

/// Dots on the diagonal are well calibrated. A dot's area shows its share of the rows.
fn reliability(name: &str, y_name: &str, it: &Reliability) -> Markup {
    let radius = |rows: usize| 2.0 + 8.0 * (rows as f64 / it.rows as f64).sqrt();
    let plot = Plot {
        title: &format!("{name}: calibration error {:.3}", it.calibration_error),
        x_name: &format!("probability, in {} rows that tier 3 read", it.rows),
        y_name,
        x_ticks: PERCENT_TICKS,
        line: vec![(0.0, 0.0), (1.0, 1.0)],
        dots: it.bins.iter().map(|bin| (bin.promised, bin.found, radius(bin.rows))).collect(),
    };
    plot.render()
}

fn errors(title: &str, rows: &[Scored], are_attacks: bool) -> Markup {
    let mut wrong: Vec<_> = (rows.iter().filter(|row| row.is_attack == are_attacks))
        .filter_map(|row| Some((row, row.error.as_ref()?)))
        .collect();
    let distance = |row: &Scored| (row.score - 0.5).abs();
    wrong.sort_by(|a, b| distance(b.0).total_cmp(&distance(a.0)));
    html! {
        h2 { (title) " (" (wrong.len().min(WORST_ERRORS)) " of " (wrong.len()) ")" }
        @for (row, (reason, quote)) in wrong.into_iter().take(WORST_ERRORS) {
            p { b { (row.place) } ": " (reason) }
            blockquote { (quote) }
        }
    }
}
