//! Typed results, rules, retries, explanations and batches, as the library's and the command's users see them.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/responder.rs"]
mod script;

mod audit;
mod batch;
mod documents;
mod doubts;
mod evidence;
mod examples;
mod explain;
#[cfg(feature = "documents")]
#[path = "../../documents/tests/files/mod.rs"]
mod files;
mod identity;
#[cfg(feature = "documents")]
mod images;
mod inputs;
#[cfg(unix)]
mod isolation;
mod learning;
mod merge;
mod mixtures;
mod options;
mod outputs;
mod redo;
mod released;
mod resume;
mod retries;
#[cfg(feature = "documents")]
mod scans;
mod score;
mod split;
mod tables;
mod typed;
mod unsure;
#[cfg(unix)]
mod validate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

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

/// The contents of each file below `folder` that has any.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter_map(|path| Some((path.clone(), std::fs::read(path).ok().filter(|it| !it.is_empty())?))).collect()
}

/// The line that a review page saves when each of its records is given the answer that `answer` makes of it.
fn saved_by(page: &Path, answer: impl Fn(&Value) -> Value) -> Vec<String> {
    let page = std::fs::read_to_string(page).unwrap();
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let line = |record: &Value| {
        let mut line = record["texts"].clone();
        line["id"] = serde_json::from_str(record["id"].as_str().unwrap()).unwrap();
        line["answer"] = answer(record);
        line["review"] = json!({"record": record["keys"][0], "decision": "corrected", "run": record["keys"][1]});
        line["review"]["digests"] = record.get("digests").cloned().unwrap_or(json!({}));
        format!("{line}\n")
    };
    serde_json::from_str::<Value>(data).unwrap()["records"].as_array().unwrap().iter().map(line).collect()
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

    /// The command with `words`, after the shell has run `limits`.
    #[cfg(unix)]
    fn run_limited(&self, limits: &str, words: &str) -> Ran {
        let (usual, mut shell) = (self.command(), std::process::Command::new("sh"));
        shell.args(["-c", &format!("{limits}; exec \"$0\" {words}")]).arg(usual.get_program());
        shell.current_dir(self.folder.path()).envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = shell.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Runs the command with `words`, which must refuse with `cause` and change no file.
    #[track_caller]
    fn refuses(&self, words: &str, cause: &str) {
        let before = files(self.folder.path());
        let ran = self.run(&Vec::from_iter(words.split(' ')));
        assert!(matches!(ran.code, 1 | 2) && ran.stderr.contains(cause), "{words}: {ran:?}");
        assert!(files(self.folder.path()) == before, "{words} changed a file");
    }

    #[track_caller]
    fn exits(&self, code: i32, words: &str) -> Ran {
        let ran = self.run(&Vec::from_iter(words.split(' ')));
        assert_eq!(ran.code, code, "{words}: {ran:?}");
        ran
    }

    /// One member of each line of a file.
    fn column(&self, name: &str, pointer: &str) -> Vec<Value> {
        let member = |line| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).cloned().unwrap_or_default();
        self.read(name).lines().map(member).collect()
    }
}
