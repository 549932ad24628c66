//! `qwen-run ps` and `stop`: the models that a running server has in memory.

use crate::command::exit::ExitCode;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use indicatif::{DecimalBytes, HumanDuration};
use serde_json::{Value, json};
use ureq::{Agent, RequestBuilder};

use crate::command::exit::BadInput;
use crate::command::terminal::{table, visible};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A model that stays longer stays for ever.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Server {
    /// The server's address
    #[arg(long, env = "QWEN_RUN_HOST", value_name = "HOST:PORT", default_value = "127.0.0.1:11435", value_parser = crate::command::serve::address)]
    host: SocketAddr,
    /// The server's key, if it requires one
    #[arg(long, env = "QWEN_RUN_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// A name as `ps` prints it
    model: String,
    #[command(flatten)]
    server: Server,
}

impl Server {
    /// A POST if there is a body.
    fn call(&self, route: &str, body: Option<Value>) -> Result<Value> {
        // The variable may say where the server listens, which is everywhere.
        let ip = if self.host.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.host.ip() };
        let host = SocketAddr::new(ip, self.host.port());
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let (agent, url) = (config.timeout_global(Some(TIMEOUT)).build().new_agent(), format!("http://{host}{route}"));
        let sent = match body {
            Some(body) => self.with_key(agent.post(url)).send_json(body),
            None => self.with_key(agent.get(url)).call(),
        };
        let mut response =
            sent.with_context(|| format!("no server answers at {host}; start one with `qwen-run serve`"))?;
        let reply: Value =
            response.body_mut().read_json().with_context(|| format!("{host} is not qwen-run; check --host"))?;
        match (response.status(), reply["error"].as_str()) {
            (status, Some(error)) if status.is_client_error() => Err(BadInput(error.into()).into()),
            (status, error) if !status.is_success() => {
                bail!("the server answered {status}: {}", error.unwrap_or("no reason"))
            }
            _ => Ok(reply),
        }
    }

    fn with_key<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        self.api_key.iter().fold(request, |request, key| request.header("Authorization", format!("Bearer {key}")))
    }
}

pub fn ps(server: &Server) -> Result<ExitCode> {
    let text = |value: &Value| visible(value.as_str().unwrap_or_default());
    let row = |model: &Value| {
        let size = DecimalBytes(model["size"].as_u64().unwrap_or(0)).to_string();
        let end = humantime::parse_rfc3339_weak(&text(&model["expires_at"]));
        let until = match end.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default()) {
            Ok(left) if left > YEAR => "for ever".into(),
            Ok(left) => format!("{} from now", HumanDuration(left)),
            Err(_) => text(&model["expires_at"]),
        };
        vec![text(&model["name"]), size, text(&model["device"]), model["context_length"].to_string(), until]
    };
    let head = ["NAME", "SIZE", "DEVICE", "CONTEXT", "UNTIL"].map(String::from).to_vec();
    let reply = server.call("/api/ps", None)?;
    let rows = reply["models"].as_array().into_iter().flatten().map(row);
    writeln!(io::stdout(), "{}", table([head].into_iter().chain(rows).collect()))?;
    Ok(ExitCode::SUCCESS)
}

pub fn stop(StopArgs { model, server }: &StopArgs) -> Result<ExitCode> {
    server.call("/api/generate", Some(json!({ "model": model, "keep_alive": 0, "stream": false })))?;
    Ok(ExitCode::SUCCESS)
}
