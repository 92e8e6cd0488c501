//! Loads that run at once against one server.

use serde::{Deserialize, Serialize};

use super::LoadOptions;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadClass {
    pub name: String,
    pub options: LoadOptions,
}

/// `classes.NAME.REST` names a metric or a flag of one class. Any other key is the whole load's.
pub fn split_class(key: &str) -> (Option<&str>, &str) {
    match key.strip_prefix("classes.").and_then(|rest| rest.split_once('.')) {
        Some((class, rest)) => (Some(class), rest),
        None => (None, key),
    }
}

/// Flags that say the same thing in different ways, or depend on the first of them.
const FAMILIES: [(&[&str], &[&str]); 6] = [
    (&["request-rate"], &["rate-schedule", "ramp-up-strategy", "ramp-up-start-rps", "ramp-up-end-rps"]),
    (&["rate-schedule"], &["request-rate", "ramp-up-strategy", "ramp-up-start-rps", "ramp-up-end-rps"]),
    (&["ramp-up-strategy"], &["request-rate", "rate-schedule"]),
    (&["dataset-name"], &["dataset-path"]),
    (&["backend", "endpoint-type"], &["backend", "endpoint", "endpoint-type"]),
    (&["num-prompts"], &["duration"]),
];

/// The flags of the whole load that a class does not inherit once it sets `flag`.
pub fn displaced_by(flag: &str) -> &'static [&'static str] {
    FAMILIES.iter().find(|(heads, _)| heads.contains(&flag)).map_or(&[], |(_, displaced)| displaced)
}

/// Declares the flags that only the whole load has.
macro_rules! shared {
    ($($field:ident),*) => {
        /// Whether a class is refused this flag.
        pub fn is_shared_by_classes(flag: &str) -> bool {
            [$(stringify!($field)),*].contains(&&*flag.replace('-', "_"))
        }

        fn with_shared(class: &LoadOptions, whole: &LoadOptions) -> LoadOptions {
            LoadOptions { $($field: Clone::clone(&whole.$field),)* ..class.clone() }
        }
    };
}

shared!(
    base_url,
    host,
    port,
    insecure,
    tokenizer,
    ready_check_timeout_sec,
    percentile_metrics,
    metric_percentiles,
    slice_duration,
    label,
    metadata,
    save_result,
    save_detailed,
    append_result,
    result_dir,
    result_filename,
    disable_tqdm
);

impl LoadOptions {
    /// Each load to send, with the name of its class. Without classes it is this one.
    pub fn loads(&self) -> Vec<(Option<&str>, Self)> {
        if self.classes.is_empty() {
            return vec![(None, self.clone())];
        }
        let of_class = |class: &LoadClass| {
            let mut options = with_shared(&class.options, self);
            // A later header beats an earlier one of its name.
            let inherited = self.header.iter().filter(|header| !class.options.header.contains(header));
            options.header = inherited.chain(&class.options.header).cloned().collect();
            options
        };
        self.classes.iter().map(|class| (Some(class.name.as_str()), of_class(class))).collect()
    }

    /// Changes the whole load and each class alike.
    pub fn change_all(&mut self, mut change: impl FnMut(&mut Self)) {
        change(self);
        self.classes.iter_mut().for_each(|class| change(&mut class.options));
    }
}
