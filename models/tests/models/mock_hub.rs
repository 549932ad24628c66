//! A hub on loopback with one repository, whose files redirect to a second host name as the real one's do.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::json;
use sha2::{Digest, Sha256};

pub const REPO: &str = "Owner/Model";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong with one reply.
#[derive(Clone, Copy)]
pub enum Fault {
    CutAfter(usize),
    FlipByte,
    IgnoreRange,
    Html,
    Status(u16),
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub listing_fault: Option<Fault>,
    /// One for each coming transfer.
    pub faults: VecDeque<Fault>,
    /// The offset that each transfer asked for.
    pub transfers: Vec<usize>,
    /// The host names that were sent a token.
    pub token_hosts: Vec<String>,
}

/// Serves until the tests end, and returns its address.
pub fn serve(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            answer(stream, &mut state.lock().unwrap(), address.port());
        }
    });
    format!("http://{address}")
}

fn answer(mut stream: TcpStream, state: &mut State, port: u16) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.to_owned()));
    if header("authorization: bearer ").is_some() {
        state.token_hosts.extend(header("host: "));
    }
    let route: Vec<_> = lines[0].split(' ').nth(1).unwrap().split('/').skip(1).collect();
    let (mut status, mut extra, mut fault) = (200, String::new(), None);
    let mut body = match route[..] {
        ["api", "models", _, _, "revision", "main"] => {
            fault = state.listing_fault;
            json!({"id": REPO, "sha": COMMIT}).to_string().into_bytes()
        }
        ["api", "models", _, _, "tree", tree] if tree.starts_with(COMMIT) => {
            let entries = state.files.iter().map(|(path, bytes)| {
                let folder = path.split_once('/').filter(|(folder, _)| *folder != "..");
                if let Some((folder, _)) = folder.filter(|_| !tree.ends_with("?recursive=true")) {
                    return json!({"type": "directory", "path": folder, "size": 0, "oid": COMMIT});
                }
                let git = sha1::Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize();
                let lfs = (!path.ends_with(".json")).then(|| json!({"oid": hex::encode(Sha256::digest(bytes))}));
                json!({"type": "file", "path": path, "size": bytes.len(), "oid": hex::encode(git), "lfs": lfs})
            });
            serde_json::to_vec(&entries.collect::<Vec<_>>()).unwrap()
        }
        [_, _, "resolve", COMMIT, ref file @ ..] => {
            let file = file.join("/");
            (status, extra) = (302, format!("Location: http://localhost:{port}/storage/{file}\r\n"));
            Vec::new()
        }
        ["storage", ref file @ ..] => {
            let offset = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            state.transfers.push(offset);
            fault = state.faults.pop_front();
            let bytes = &state.files[&file.join("/")];
            if offset == 0 || matches!(fault, Some(Fault::IgnoreRange)) {
                bytes.clone()
            } else {
                (status, extra) =
                    (206, format!("Content-Range: bytes {offset}-{}/{}\r\n", bytes.len() - 1, bytes.len()));
                bytes[offset..].to_vec()
            }
        }
        _ => panic!("no route {route:?}"),
    };
    let mut sent = usize::MAX;
    match fault {
        Some(Fault::CutAfter(bytes)) => sent = bytes,
        Some(Fault::FlipByte) => body[100] ^= 1,
        Some(Fault::Html) => body = b"<html>Sign in</html>".to_vec(),
        Some(Fault::Status(code)) => (status, body) = (code, b"no".to_vec()),
        Some(Fault::IgnoreRange) | None => {}
    }
    let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{extra}\r\n", body.len());
    // A client may hang up on a reply that it does not like.
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent.min(body.len())]].concat());
}
