//! Draws times, relative to the driver's, as an SVG chart with a logarithmic axis. Each way of reaching the device
//! has one dot in each row.

use std::ops::RangeInclusive;

const COLOURS: [&str; 5] = ["#1b9e77", "#7570b3", "#1f78b4", "#d95f02", "#e7298a"];
const ROW: usize = 26;

/// One way of reaching the device, with a ratio for each row in which it was measured.
pub struct Series<'a> {
    pub name: &'a str,
    pub ratios: Vec<Option<f64>>,
}

/// The axis has a tick at each of these `powers` of two.
pub fn draw(rows: &[&str], all: &[Series], powers: RangeInclusive<i32>) -> String {
    let (lowest, highest) = (f64::from(*powers.start()), f64::from(*powers.end()));
    let x = |ratio: f64| {
        172.0 + 512.0 * (ratio.log2().clamp(lowest - 0.3, highest + 0.3) - lowest) / (highest - lowest)
    };
    let bottom = 44 + ROW * rows.len();
    let mut parts = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{}" font-family="sans-serif" font-size="13">"#,
        bottom + 44
    )];
    parts.push(r#"<rect width="100%" height="100%" fill="white"/>"#.into());
    for power in powers {
        let tick = 2f64.powi(power);
        let (at, shade) = (x(tick).round(), if power == 0 { "#444" } else { "#ddd" });
        parts.push(format!(r#"<path d="M{at} 36V{bottom}" stroke="{shade}"/>"#));
        parts.push(format!(r#"<text x="{at}" y="{}" text-anchor="middle">{tick}×</text>"#, bottom + 16));
    }
    let caption = "Time as a multiple of the driver's own. Lower is better; a dot at the edge is beyond it.";
    parts.push(format!(r#"<text x="420" y="{}" text-anchor="middle">{caption}</text>"#, bottom + 36));
    for (index, name) in rows.iter().enumerate() {
        parts.push(format!(r#"<text x="10" y="{}">{name}</text>"#, 58 + ROW * index));
    }
    for ((place, series), colour) in all.iter().enumerate().rev().zip(COLOURS) {
        let dot = |x: f64, y: usize| format!(r#"<circle cx="{x:.0}" cy="{y}" r="4.5" fill="{colour}"/>"#);
        let key = 170 + 520 / all.len().max(4) * place;
        parts.push(dot(key as f64, 16) + &format!(r#"<text x="{}" y="20">{}</text>"#, key + 10, series.name));
        for (index, ratio) in series.ratios.iter().enumerate() {
            parts.extend(ratio.map(|ratio| dot(x(ratio), 48 + ROW * index + 16 / all.len().max(4) * place)));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
