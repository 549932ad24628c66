//! Who may use the server.
//!
//! Any web page can make a browser send requests to this machine, directly (its `Origin` tells) or by pointing its own
//! host name here (its `Host` tells).

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::api_error::{ApiError, Result};
use super::exchange::refuse;
use super::{Level, Log, Shared};
use crate::error::ServeError;

/// It needs no key, so that a probe can ask.
pub const HEALTH: &str = "/health";
/// Of desktop apps and editors. No web page can have one.
const APP_SCHEMES: [&str; 5] = ["app", "file", "tauri", "vscode-webview", "vscode-file"];

/// Who is let in, as the operator wrote it.
#[derive(Default)]
pub struct Access {
    pub key: Option<String>,
    pub origins: Vec<String>,
    pub hosts: Vec<String>,
}

pub struct Guard {
    /// The key's digest: comparing digests takes the same time whatever the length of a guess.
    key: Option<[u8; 32]>,
    origins: Vec<String>,
    /// The names beyond this machine's own. `None` away from loopback, where the machine's names are not known.
    hosts: Option<Vec<String>>,
}

impl Guard {
    pub fn new(access: Access, address: SocketAddr, log: &Log) -> Result<Self, ServeError> {
        let Access { key, origins, hosts } = access;
        let key = key.as_deref().map(str::trim);
        if key.is_some_and(|key| key.is_empty() || !key.is_ascii()) {
            return Err(ServeError::Options("the API key must be ASCII text, and not empty".into()));
        }
        if let Some(origin) = origins.iter().find(|origin| !origin.contains("://") || origin.contains('*')) {
            return Err(ServeError::Options(format!(
                "{origin:?} is not an origin; write one such as https://app.example"
            )));
        }
        let on_loopback = address.ip().to_canonical().is_loopback();
        if !on_loopback && key.is_none() {
            log(Level::Warning, &format!("anyone who can reach {address} can use this server; set --api-key"));
        }
        let name =
            |host: &String| host_name(host).ok_or_else(|| ServeError::Options(format!("{host:?} is not a host name")));
        let mut hosts = hosts.iter().map(name).collect::<Result<Vec<_>, ServeError>>()?;
        hosts.extend(sysinfo::System::host_name().ok().and_then(|name| host_name(&name)));
        Ok(Self { key: key.map(|key| Sha256::digest(key).into()), origins, hosts: on_loopback.then_some(hosts) })
    }

    fn check_source(&self, headers: &HeaderMap) -> Result<()> {
        let values = |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let message = if let Some(host) = values(header::HOST).find(|host| !self.allows_host(host)) {
            format!("the Host {host:?} is not this machine; use localhost, or start the server with --allow-host")
        } else if let Some(origin) = values(header::ORIGIN).find(|origin| !self.allows_origin(origin)) {
            format!("pages of {origin:?} may not call this server; start it with --allow-origin")
        } else {
            return Ok(());
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }

    fn allows_host(&self, host: &str) -> bool {
        let Some(allowed) = &self.hosts else { return true };
        host_name(host).is_some_and(|name| is_local(&name) || is_private(&name) || allowed.contains(&name))
    }

    fn allows_origin(&self, origin: &str) -> bool {
        let name = origin.split_once("://").and_then(|(_, host)| host_name(host));
        name.is_some_and(|name| is_local(&name))
            || origin.split_once("://").is_some_and(|(scheme, _)| APP_SCHEMES.contains(&scheme))
            || self.origins.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    }

    fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let other = headers.get("x-api-key").and_then(|value| value.to_str().ok());
        if token.into_iter().chain(other).any(|token| Sha256::digest(token).as_slice().ct_eq(key).into()) {
            return Ok(());
        }
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        Err(ApiError::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"))
    }
}

/// The name in `HOST[:PORT]`, in lower case.
fn host_name(host: &str) -> Option<String> {
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

fn is_local(name: &str) -> bool {
    let is_own = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    name == "localhost" || name.ends_with(".localhost") || name.parse().is_ok_and(is_own)
}

/// A name or an address that nobody on the internet can register, as containers use for the machine around them.
fn is_private(name: &str) -> bool {
    match name.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_private(),
        Ok(IpAddr::V6(address)) => address.is_unique_local(),
        Err(_) => name.ends_with(".local") || name.ends_with(".internal"),
    }
}

/// Stands before every route. It also answers a browser's preflight, which never carries the key.
pub async fn check(State(server): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if let Err(fault) = server.guard.check_source(headers) {
        return refuse(request, fault).await;
    }
    let origin = headers.get(header::ORIGIN).cloned();
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let allowed = asked.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]);
        (StatusCode::NO_CONTENT, [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")], allowed, ())
            .into_response()
    } else if let Err(fault) = server.guard.check_key(headers)
        && request.uri().path() != HEALTH
    {
        refuse(request, fault).await
    } else {
        next.run(request).await
    };
    if let Some(origin) = origin {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("Origin"));
    }
    response
}

pub async fn no_route(uri: Uri, request: Request) -> Response {
    let message = format!("there is no route {}; to generate, use /api/chat or /v1/chat/completions", uri.path());
    refuse(request, ApiError::new(StatusCode::NOT_FOUND, message)).await
}

pub async fn wrong_method(method: Method, uri: Uri, request: Request) -> Response {
    let message = format!("{} does not take {method}", uri.path());
    refuse(request, ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)).await
}
