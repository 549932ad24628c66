//! Writes the scripted models of the server's tests into a folder, for the tests in `tests/clients`.

#[path = "../tests/serve/scripts.rs"]
mod scripts;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("give the folder to write into")?);
    std::fs::create_dir_all(&folder)?;
    scripts::write_all(&folder)?;
    Ok(())
}
