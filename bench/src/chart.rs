//! The SVG chart: a group of bars for each row, scaled to the row's fastest lock.

use crate::load::Contender;
use crate::report::{Outcome, grouped, multiple};

const WIDTH: u32 = 860;
const MARGIN: u32 = 16;
const LINE: u32 = 18;
const BARS_LEFT: u32 = 260;
const LONGEST_BAR: f64 = 380.0;

pub fn draw<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> String {
    let mut y = MARGIN + LINE;
    let mut shapes = vec![format!(
        r#"<text x="{MARGIN}" y="{y}" font-size="15" font-weight="bold">Calls a second (each workload on its own scale)</text>"#
    )];
    for outcome in outcomes {
        y += LINE + LINE / 2;
        shapes.push(format!(
            r#"<text x="{MARGIN}" y="{y}" font-weight="bold">{}</text>"#,
            outcome.row.title
        ));
        let fastest = outcome
            .figures
            .iter()
            .map(|figures| figures.calls_per_second)
            .fold(1.0, f64::max);
        for (side, figures) in outcome.sides() {
            y += LINE;
            let length = (LONGEST_BAR * figures.calls_per_second / fastest).max(1.0);
            let mut caption = grouped(figures.calls_per_second);
            if !side.contender.is_ours() {
                caption += &format!(" (lockmacro: {})", multiple(outcome.lead_over(figures)));
            }
            shapes.extend([
                format!(
                    r#"<text x="{}" y="{y}" text-anchor="end">{}</text>"#,
                    BARS_LEFT - 8,
                    side.label
                ),
                format!(
                    r#"<rect x="{BARS_LEFT}" y="{}" width="{length:.1}" height="13" fill="{}"/>"#,
                    y - 11,
                    colour(side.contender)
                ),
                format!(
                    r#"<text x="{:.1}" y="{y}">{caption}</text>"#,
                    f64::from(BARS_LEFT) + length + 6.0
                ),
            ]);
        }
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{}
</svg>
"##,
        shapes.join("\n"),
        height = y + MARGIN,
    )
}

fn colour(contender: Contender) -> &'static str {
    if contender.is_ours() {
        "#0b62c4"
    } else {
        "#9aa4af"
    }
}
