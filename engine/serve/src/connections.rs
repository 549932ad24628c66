//! Accepts connections, up to a limit, and closes those that send nothing or take nothing.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use super::{Shared, Stage};

/// How long running requests may take to finish once a shutdown has begun.
const GRACE: Duration = Duration::from_secs(10);
/// How long cancelled requests may then take to say so.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    /// More wait in the system's backlog.
    pub connections: u32,
    /// From the opening, or the last reply, to the end of a request's headers. Also how long a reply may wait for
    /// its client to read on.
    pub idle: Duration,
}

pub async fn serve(
    listener: std::net::TcpListener,
    routes: Router,
    server: Arc<Shared>,
    limits: ConnectionLimits,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (mut listener, places) =
        (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(limits.connections as usize)));
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            // This one outlasts errors, such as a lack of file descriptors.
            let (stream, _) = Listener::accept(&mut listener).await;
            let (routes, server) = (routes.clone(), server.clone());
            tokio::spawn(async move {
                converse(stream, routes, &server, limits.idle).await;
                drop(place);
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = server.reaches(Stage::Draining) => {}
    }
    drop(listener);
    let winding_down = async {
        let _ = tokio::time::timeout(GRACE, server.reaches(Stage::Cancelling)).await;
        server.stage.send_replace(Stage::Cancelling);
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        _ = places.acquire_many(limits.connections) => Ok(()),
        () = winding_down => Ok(()),
    }
}

/// A connection that breaks is its client's affair, so its error is dropped.
async fn converse(stream: TcpStream, routes: Router, server: &Shared, idle: Duration) {
    // Without this a streamed token would wait for the last one's acknowledgement. It only costs time if it fails.
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(idle));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    let mut connection = pin!(http.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(routes)));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = server.reaches(Stage::Draining) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
