//! Typed results, rules, retries, explanations and batches, as the library's and the command's users see them.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/responder.rs"]
mod script;

mod batch;
mod documents;
mod evidence;
mod examples;
mod explain;
mod inputs;
mod merge;
mod options;
mod redo;
mod resume;
mod retries;
mod score;
mod split;
mod tables;
mod typed;
mod unsure;
#[cfg(unix)]
mod validate;

use serde_json::{Value, json};

use self::common::{Ran, TestModel};
use self::script::responder_script;

/// A model that gives the reply of the first cue that the last message contains. Any message contains `""`.
fn responder(cases: &[(&str, &str)]) -> TestModel {
    TestModel::scripted(&responder_script(cases))
}

/// The failure and the action of each attempt in a report.
fn attempts(report: &impl serde::Serialize) -> Vec<String> {
    let words = |attempt: &Value| format!("{} {}", attempt["failure"], attempt["action"]).replace('"', "");
    json!(report)["attempts"].as_array().unwrap().iter().map(words).collect()
}

/// Files in a model's scratch folder, and batches over them.
impl TestModel {
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn batch(&self, input: &str, output: &str, args: &[&str]) -> Ran {
        self.run(&[&["batch", input, "-o", output, "--threads", "1"], args].concat())
    }

    /// One member of each line of a file.
    fn column(&self, name: &str, pointer: &str) -> Vec<Value> {
        let member = |line| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).cloned().unwrap_or_default();
        self.read(name).lines().map(member).collect()
    }
}
