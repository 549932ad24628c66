//! Writes scripted models, an embedding model and a reranker into a folder, for the tests that are not in Rust.

#[path = "../tests/common/responder.rs"]
mod responder;
#[path = "../tests/serve/scripts.rs"]
mod scripts;

use qwen_run_models::synthetic;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("give the folder to write into")?);
    std::fs::create_dir_all(&folder)?;
    scripts::write_all(&folder)?;
    synthetic::random_embedder(&folder.join("embedder.gguf"), &synthetic::Shape::TINY)?;
    synthetic::random_reranker(&folder.join("reranker.gguf"), &synthetic::Shape::TINY)?;
    let (ann, bob) =
        (r#"{"person":"Ann","date":"2025-03-05","yen":120}"#, r#"{"person":"Bob","date":"2025-04-01","yen":75}"#);
    responder::responder_script(&[("too dear", bob), ("Ann", ann), ("Bob", bob)]).write(&folder.join("clerk.gguf"))?;
    responder::responder_script(&[("<|image_pad|>", ann)]).seeing().write(&folder.join("seer.gguf"))?;
    Ok(())
}
