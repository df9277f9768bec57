//! The workspace that the current folder is in, read once for all the rules.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::modules::{Module, read_crate};
use crate::resolve::{Use, uses};

pub struct Package {
    pub name: String,
    pub manifest: PathBuf,
    pub dependencies: Vec<String>,
}

pub struct Workspace {
    root: PathBuf,
    pub packages: Vec<Package>,
    pub modules: Vec<Module>,
    pub uses: BTreeSet<Use>,
}

pub static WORKSPACE: LazyLock<Workspace> = LazyLock::new(Workspace::load);

impl Workspace {
    fn load() -> Self {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        let output =
            cargo.args(["metadata", "--format-version=1", "--no-deps", "--offline"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();

        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let root = PathBuf::from(text(&metadata["workspace_root"]));
        let relative = |value: &Value| Path::new(&text(value)).strip_prefix(&root).unwrap().to_owned();
        let (mut packages, mut modules, mut libraries) = (vec![], vec![], HashMap::new());
        for package in list(&metadata["packages"]) {
            for target in list(&package["targets"]) {
                let file = relative(&target["src_path"]);
                let is_product = !file.starts_with("tests") && file.iter().any(|part| part == "src");
                let module = read_crate(&root, &file, !is_product, &mut modules);
                if file.ends_with("lib.rs") {
                    libraries.insert(text(&target["name"]), module);
                }
            }
            packages.push(Package {
                name: text(&package["name"]),
                manifest: relative(&package["manifest_path"]),
                dependencies: list(&package["dependencies"]).map(|other| text(&other["name"])).collect(),
            });
        }
        let uses = uses(&modules, &libraries);
        Self { root, packages, modules, uses }
    }

    pub fn read(&self, file: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.root.join(file)).unwrap()
    }

    /// The modules that are built into the programs and the library.
    pub fn product(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().filter(|module| !module.is_test)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}
