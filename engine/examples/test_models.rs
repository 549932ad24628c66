//! Writes the scripted models of the server's tests, and an embedding model, into a folder, for the tests in `tests/clients`.

#[path = "../tests/serve/scripts.rs"]
mod scripts;

use qwen_run_models::synthetic;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("give the folder to write into")?);
    std::fs::create_dir_all(&folder)?;
    scripts::write_all(&folder)?;
    synthetic::random_embedder(&folder.join("embedder.gguf"), &synthetic::Shape::TINY)?;
    Ok(())
}
