//! The scripted models of the server's tests, in Rust and in Python.

use std::path::{Path, PathBuf};

use qwen_run_models::synthetic::{Script, TemplateKind};

/// Writes each model into `folder`, as `NAME.gguf`.
pub fn write_all(folder: &Path) -> qwen_run_models::Result<Vec<PathBuf>> {
    let caller = Script::thinker().after("\n\n", [("<tool_call>", 0.8), ("{\"", 0.2)]);
    let scripts = [
        ("thinker", Script::thinker()),
        // Filling this context would take hours, so only a cancellation ends a request.
        ("endless", Script::endless_thinker().context(1 << 22)),
        ("quitter", Script::quitter()),
        ("spacer", Script::spacer()),
        ("plain", Script::thinker().template(TemplateKind::NeverThinks).chain(["\n", "```"])),
        ("caller", caller.after("</tool_call>", [("<|im_end|>", 0.6), ("\n", 0.4)])),
        ("xml-caller", Script::xml_caller()),
    ];
    let write = |(name, script): &(&str, Script)| {
        let path = folder.join(format!("{name}.gguf"));
        script.write(&path).map(|()| path)
    };
    scripts.iter().map(write).collect()
}
