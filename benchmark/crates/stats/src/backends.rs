//! The gate between two KV-transfer backends, on the results CSV of TensorRT-LLM's performance tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use brixbench_model::{Direction, direction_by_words, display};
use brixbench_store::{Row, Table};
use regex::Regex;

use crate::verdict::{check_threshold, is_past_threshold};

const REQUIRED: [&str; 4] = ["test_name", "network_name", "metric_type", "perf_metric"];
/// In a name, it stands for the default backend.
const DEFAULT: &str = "DEFAULT";

/// By masked name and metric, the rows of each backend.
type Cases<'a> = BTreeMap<(String, &'a str), BTreeMap<String, Vec<Row<'a>>>>;

/// A row whose `test_name` names a backend.
struct Named<'a> {
    row: Row<'a>,
    /// As the name spells it, in capitals.
    backend: String,
    /// The name, with a placeholder for the backend.
    masked: String,
}

#[derive(Clone, Debug)]
pub struct BackendOptions {
    pub threshold_pct: f64,
    pub default_backend: String,
    pub baseline_backend: String,
    /// Only rows whose `test_name` holds this are read.
    pub name_filter: String,
    /// Its first group is the backend within a `test_name`.
    pub backend_pattern: Regex,
    /// For metrics whose names do not tell.
    pub directions: Vec<(String, Direction)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackendComparison {
    pub threshold_pct: f64,
    pub default_backend: String,
    pub baseline_backend: String,
    /// By masked name, then metric.
    pub pairs: Vec<Pair>,
    /// Each case and metric that lacks one of the two backends.
    pub skipped: Vec<String>,
    pub notices: Vec<String>,
    /// The file names both backends, and yet no two of its rows pair.
    pub is_unpaired: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pair {
    pub default_name: String,
    pub baseline_name: String,
    pub metric_type: String,
    pub direction: Option<Direction>,
    /// The mean of the backend's rows; `None` if one of them holds no usable number. So is the next.
    pub default_value: Option<f64>,
    pub baseline_value: Option<f64>,
    /// (default - baseline) / baseline x 100, whichever way is better. It is infinite against a baseline of 0.
    pub regression_pct: Option<f64>,
    pub passed: bool,
    /// What the numbers alone do not show.
    pub note: Option<String>,
}

impl BackendComparison {
    /// A comparison of no rows.
    pub fn new(options: &BackendOptions) -> Result<Self> {
        check_threshold(options.threshold_pct)?;
        ensure!(options.backend_pattern.captures_len() > 1, "the backend pattern needs a group, as in ccb-([a-z]+)");
        let default_backend = options.default_backend.to_uppercase();
        let baseline_backend = options.baseline_backend.to_uppercase();
        if baseline_backend == default_backend || baseline_backend == DEFAULT {
            bail!("the default and the baseline backend are both {default_backend}, so nothing would be compared");
        }
        Ok(Self { threshold_pct: options.threshold_pct, default_backend, baseline_backend, ..Self::default() })
    }

    pub fn read(path: &Path, options: &BackendOptions) -> Result<Self> {
        let mut comparison = Self::new(options)?;
        let table = Table::read(path, &REQUIRED)?;
        let filter = &options.name_filter;
        let kept: Vec<_> = table.rows().filter(|row| row.text("test_name").contains(filter)).collect();
        let named: Vec<_> = kept.iter().filter_map(|row| Named::new(*row, options)).collect();
        let (filtered, without_backend) = (table.rows().len() - kept.len(), kept.len() - named.len());
        let cases = comparison.group(&named)?;

        let mut others = BTreeSet::new();
        for ((name, metric_type), by_backend) in &cases {
            let compared = [&comparison.default_backend, &comparison.baseline_backend];
            others.extend(
                by_backend.keys().map(String::as_str).filter(|backend| compared.iter().all(|name| name != backend)),
            );
            if let [Some(default), Some(baseline)] = compared.map(|backend| by_backend.get(backend)) {
                comparison.pairs.push(Pair::new(default, baseline, options)?);
            } else {
                let present: Vec<_> = by_backend.keys().map(String::as_str).collect();
                comparison.skipped.push(format!("{name} {metric_type}: only {}", present.join(", ")));
            }
        }

        let is_named = |backend: &str| table.rows().any(|row| mentions(row, backend));
        comparison.is_unpaired = comparison.pairs.is_empty()
            && (is_named(&comparison.default_backend) || is_named(DEFAULT))
            && is_named(&comparison.baseline_backend);

        let Self { default_backend, baseline_backend, pairs, notices, .. } = &mut comparison;
        let rows = |count| display::count(count, "row");
        if table.rows().len() == 0 {
            notices.push(format!("{} has no rows, so nothing was compared", path.display()));
        } else if pairs.is_empty() {
            notices.push(format!("no case has both {default_backend} and {baseline_backend}, so nothing was compared"));
        }
        if filtered > 0 {
            notices.push(format!("left out {} without `{filter}` in the test_name", rows(filtered)));
        }
        if without_backend > 0 {
            notices.push(format!("left out {} whose test_name names no backend", rows(without_backend)));
        }
        if !others.is_empty() {
            notices.push(format!("left out the rows of other backends: {}", Vec::from_iter(others).join(", ")));
        }
        Ok(comparison)
    }

    /// Names such as `disagg_perf_file:MODEL_015_8k1k` number the configurations, so a pair's names differ in that too.
    fn group<'a>(&self, named: &[Named<'a>]) -> Result<Cases<'a>> {
        let running_number = Regex::new("(_file:[^:]*)_[0-9]{3}_").expect("the pattern is valid");
        let mut cases = Cases::new();
        let mut first_rows = BTreeMap::new();
        let mut clashes = Vec::new();
        for it in named {
            let case = (running_number.replace(&it.masked, "${1}_").into_owned(), it.row.text("metric_type"));
            let first = *first_rows.entry((case.clone(), &it.backend)).or_insert(it);
            if first.masked != it.masked {
                clashes.push((case.clone(), first.row, it.row));
            }
            let backend = if it.backend == DEFAULT { &self.default_backend } else { &it.backend };
            cases.entry(case).or_default().entry(backend.clone()).or_default().push(it.row);
        }
        let pairs =
            |case| [&self.default_backend, &self.baseline_backend].iter().all(|it| cases[case].contains_key(*it));
        if let Some((_, first, second)) = clashes.iter().find(|(case, ..)| pairs(case)) {
            bail!(
                "{}: this test_name and that of line {} differ only in their running numbers, so it is unclear which \
                 to pair",
                second.place(),
                first.line
            );
        }
        Ok(cases)
    }

    pub fn passed(&self) -> usize {
        self.pairs.iter().filter(|pair| pair.passed).count()
    }

    pub fn failed(&self) -> usize {
        self.pairs.len() - self.passed()
    }
}

impl<'a> Named<'a> {
    fn new(row: Row<'a>, options: &BackendOptions) -> Option<Self> {
        let name = row.text("test_name");
        let backend = options.backend_pattern.captures(name)?.get(1)?;
        let masked = format!("{}BACKEND{}", &name[..backend.start()], &name[backend.end()..]);
        Some(Self { row, backend: backend.as_str().to_uppercase(), masked })
    }
}

/// Whether the backend is a word of the row's name, however the name is spelt around it.
fn mentions(row: Row, backend: &str) -> bool {
    let words = |text: &str| format!("_{}_", text.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"));
    words(row.text("test_name")).contains(&words(backend))
}

impl Pair {
    fn new(default: &[Row], baseline: &[Row], options: &BackendOptions) -> Result<Self> {
        let metric_type = default[0].text("metric_type");
        let stated = options.directions.iter().find(|(metric, _)| metric.eq_ignore_ascii_case(metric_type));
        let direction = stated.map(|(_, direction)| *direction).or_else(|| direction_by_words(metric_type));
        let mut notes = Vec::new();
        let (default_values, baseline_values) = (values(default, &mut notes)?, values(baseline, &mut notes)?);
        let mean = |values: &Option<Vec<f64>>| {
            values.as_ref().map(|all| all.iter().map(|value| value / all.len() as f64).sum::<f64>())
        };
        let (default_value, baseline_value) = (mean(&default_values), mean(&baseline_values));
        let change = |(new, old): (f64, f64)| if new == old { 0.0 } else { (new - old) / old * 100.0 };
        let regression_pct = default_value.zip(baseline_value).map(change);

        let all = || default_values.iter().chain(&baseline_values).flatten();
        let is_past =
            |direction| regression_pct.is_none_or(|pct| is_past_threshold(pct, direction, options.threshold_pct));
        let passed = if all().any(|value| *value == 0.0) {
            let all_zero = all().all(|value| *value == 0.0);
            notes.push(if all_zero { "every value is 0" } else { "a value of 0 stands against a real one" }.into());
            all_zero && regression_pct.is_some()
        } else if let Some(direction) = direction {
            !is_past(direction)
        } else {
            notes.push(format!(
                "its direction is unknown, so either way can fail; give --direction {metric_type}=lower or higher"
            ));
            !is_past(Direction::LowerIsBetter) && !is_past(Direction::HigherIsBetter)
        };
        Ok(Self {
            default_name: default[0].text("network_name").into(),
            baseline_name: baseline[0].text("network_name").into(),
            metric_type: metric_type.into(),
            direction,
            default_value,
            baseline_value,
            regression_pct,
            passed,
            note: (!notes.is_empty()).then(|| notes.join("; ")),
        })
    }
}

/// The values of one backend's rows, if each has a usable one.
fn values(rows: &[Row], notes: &mut Vec<String>) -> Result<Option<Vec<f64>>> {
    let mut values = Vec::new();
    for row in rows {
        match row.number("perf_metric")? {
            Some(value) if value.is_finite() && value >= 0.0 => values.push(value),
            Some(value) => notes.push(format!("line {} has the value {value}", row.line)),
            None => notes.push(format!("line {} has no value", row.line)),
        }
    }
    if rows.len() > 1 {
        let lines: Vec<_> = rows.iter().map(|row| row.line.to_string()).collect();
        notes.push(format!("the mean of {} repeated rows, on lines {}", rows.len(), lines.join(", ")));
    }
    Ok((values.len() == rows.len()).then_some(values))
}
