//! `TELECL_MATCH`: the conditions that a device must meet.

use std::collections::BTreeMap;
use std::str::FromStr;

use bytesize::ByteSize;
use opencl_sys::*;
use telecl_cli::text::nearest;
use telecl_proto::v1::{Answers, DeviceLoad, Inventory, PlatformDescription};

use crate::capabilities;

const KEYS: [&str; 5] = ["name", "type", "memory", "extension", "label.KEY"];
const KINDS: [(u64, &str); 4] = [
    (CL_DEVICE_TYPE_GPU, "GPU"),
    (CL_DEVICE_TYPE_CPU, "CPU"),
    (CL_DEVICE_TYPE_ACCELERATOR, "accelerator"),
    (CL_DEVICE_TYPE_CUSTOM, "custom"),
];

/// How many kinds of device a message lists.
const SHOWN: usize = 8;

#[derive(Clone)]
pub struct Condition {
    text: String,
    test: Test,
}

#[derive(Clone)]
enum Test {
    FreeMemory(u64),
    /// The property must be one of these choices or, if the flag is `false`, none of them.
    AnyOf(Property, Vec<String>, bool),
}

#[derive(Clone)]
enum Property {
    Name,
    Kind,
    Extension,
    Label(String),
}

pub fn kind_of(info: &Answers) -> &'static str {
    KINDS
        .into_iter()
        .find(|(bit, _)| info.number(CL_DEVICE_TYPE) & bit != 0)
        .map_or("custom", |(_, kind)| kind)
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, rest) =
            text.find(['=', '!', '<', '>']).map_or(("name", text), |at| (text[..at].trim(), &text[at..]));
        let (sign, value) = rest.split_at(rest.find(|c| !"=!<>".contains(c)).unwrap_or(rest.len()));
        let choices: Vec<_> = value.split('|').map(|choice| choice.trim().to_owned()).collect();
        let wrong = |advice: &str| Err(format!("`{text}`: {advice}"));
        let is_kind = |choice: &String| KINDS.iter().any(|(_, kind)| kind.eq_ignore_ascii_case(choice));
        let property = match (key.to_ascii_lowercase().as_str(), key.strip_prefix("label.")) {
            ("memory", _) => {
                return match value.trim().parse::<ByteSize>() {
                    Ok(size) if sign.starts_with('>') && size >= ByteSize::kib(1) => {
                        Ok(Self { text: text.into(), test: Test::FreeMemory(size.as_u64()) })
                    }
                    _ => wrong("give the least free memory with its unit, as in memory>=8GiB"),
                };
            }
            ("name", _) => Property::Name,
            ("type", _) if choices.iter().all(is_kind) => Property::Kind,
            ("type", _) => return wrong("the types are gpu, cpu, accelerator and custom"),
            ("extension", _) => Property::Extension,
            (_, Some(label)) => Property::Label(label.into()),
            _ => {
                let meant = nearest(key, KEYS).unwrap_or_default();
                return wrong(&format!(
                    "did you mean `{meant}`, or `label.{key}`? The keys are {}",
                    KEYS.join(", ")
                ));
            }
        };
        if !["", "=", "==", "!="].contains(&sign) || choices.iter().any(String::is_empty) {
            return wrong(
                "expected KEY=VALUE or KEY!=VALUE, with `|` between choices and `,` between conditions",
            );
        }
        Ok(Self { text: text.into(), test: Test::AnyOf(property, choices, sign != "!=") })
    }
}

impl Condition {
    /// Whether the condition would hold if the device were idle.
    fn can_hold(&self, info: &Answers, labels: &BTreeMap<String, String>) -> bool {
        let (property, choices, wanted) = match &self.test {
            Test::FreeMemory(bytes) => return info.number(CL_DEVICE_GLOBAL_MEM_SIZE) >= *bytes,
            Test::AnyOf(property, choices, wanted) => (property, choices, *wanted),
        };
        let is = |choice: &String| match property {
            Property::Name => info.text(CL_DEVICE_NAME).to_lowercase().contains(&choice.to_lowercase()),
            Property::Kind => kind_of(info).eq_ignore_ascii_case(choice),
            Property::Extension => {
                capabilities::device(info.clone(), &Default::default()).has_extension(choice)
            }
            Property::Label(key) => labels.get(key) == Some(choice),
        };
        choices.iter().any(is) == wanted
    }
}

/// Each device's platform, answers and load.
pub fn devices(inventory: &Inventory) -> impl Iterator<Item = (&PlatformDescription, &Answers, &DeviceLoad)> {
    inventory.platforms.iter().flat_map(move |platform| {
        platform.devices.iter().filter_map(move |device| {
            let load = inventory.loads.iter().find(|load| load.device == device.id)?;
            Some((platform, device.info.as_ref()?, load))
        })
    })
}

/// The loads of the devices that would meet all conditions if they were idle.
pub fn matching<'a>(
    conditions: &'a [Condition],
    inventory: &'a Inventory,
) -> impl Iterator<Item = &'a DeviceLoad> {
    let fits = |info| conditions.iter().all(|condition| condition.can_hold(info, &inventory.labels));
    devices(inventory).filter(move |(_, info, _)| fits(info)).map(|(.., load)| load)
}

pub fn has_memory(conditions: &[Condition], load: &DeviceLoad) -> bool {
    load.memory_free >= memory(conditions)
}

/// The free memory that the conditions ask of a device.
pub fn memory(conditions: &[Condition]) -> u64 {
    let asked = |condition: &Condition| if let Test::FreeMemory(bytes) = condition.test { bytes } else { 0 };
    conditions.iter().map(asked).max().unwrap_or(0)
}

/// Writes the message for when no device fits. It names the condition that none meets, and lists the devices.
pub fn mismatch(conditions: &[Condition], inventories: &[&Inventory]) -> String {
    let is_unmet = |condition: &&Condition| {
        inventories
            .iter()
            .all(|inventory| matching(std::slice::from_ref(condition), inventory).next().is_none())
    };
    let blamed = conditions.iter().find(is_unmet).map_or(conditions, std::slice::from_ref);
    let shows_extensions = matches!(blamed, [Condition { test: Test::AnyOf(Property::Extension, ..), .. }]);
    let mut kinds = BTreeMap::<String, usize>::new();
    for inventory in inventories {
        let labels: String =
            inventory.labels.iter().map(|(key, value)| format!(", label.{key}={value}")).collect();
        for (_, info, load) in devices(inventory) {
            let (name, free) = (info.text(CL_DEVICE_NAME), ByteSize(load.memory_free));
            let extensions = shows_extensions.then(|| {
                format!(
                    ", {}",
                    capabilities::device(info.clone(), &Default::default()).text(CL_DEVICE_EXTENSIONS)
                )
            });
            *kinds
                .entry(format!(
                    "{name} ({}, {free} free{labels}{})",
                    kind_of(info),
                    extensions.unwrap_or_default()
                ))
                .or_default() += 1;
        }
    }
    if kinds.is_empty() {
        return "the servers give this identity no device: ask their operator".into();
    }
    let shown: Vec<_> = kinds.iter().take(SHOWN).map(|(kind, count)| format!("{count} × {kind}")).collect();
    let blamed: Vec<_> = blamed.iter().map(|condition| condition.text.as_str()).collect();
    let rest = if kinds.len() > SHOWN { "; and more, which `telecl devices` lists" } else { "" };
    format!(
        "no device fits `{}` of TELECL_MATCH. The servers that were asked have: {}{rest}",
        blamed.join(","),
        shown.join("; ")
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_condition_and_its_negation_never_agree(
            key in "name|extension|label\\.zone",
            value in "[a-cé ]{1,3}(\\|[a-c]{1,2})?",
            name in "[a-cé]{0,6}",
        ) {
            let mut info = Answers::default();
            info.set(CL_DEVICE_NAME, name.clone().into_bytes());
            let labels = BTreeMap::from([("zone".to_owned(), name)]);
            let [is, is_not] = ["=", "!="].map(|sign| {
                format!("{key}{sign}{value}").parse::<Condition>().map(|it| it.can_hold(&info, &labels)).ok()
            });
            prop_assert_eq!(is, is_not.map(|holds| !holds));
        }

        #[test]
        fn any_text_is_read_or_quoted_back(text in "[a-z.=!<>|é 0-9]{0,16}") {
            prop_assert!(text.parse::<Condition>().err().is_none_or(|problem| problem.contains(&text)));
        }
    }
}
