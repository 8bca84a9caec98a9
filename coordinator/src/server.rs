//! Accepting connections, and the one gate that every call passes.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use fanwave_proto::serve::{ACCEPT_PAUSE, INTRODUCTION, accept, answer_calls};
use fanwave_proto::v1::lab_server::LabServer;
use fanwave_proto::{Address, Io, MESSAGE_BYTES, Secret};

use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::HealthService;
use tower::ServiceExt;

use crate::Shared;
use crate::access::{Caller, HEALTH, LabHome, roles_for};
use crate::service::Service;

const REVOCATION_CHECK: Duration = Duration::from_millis(250);

/// The tickets in use, each with the signal that cuts its connections.
struct Gate {
    home: LabHome,
    in_use: DashMap<String, CancellationToken>,
}

impl Gate {
    fn admit<B>(
        &self,
        request: &http::Request<B>,
        ticket: &watch::Sender<Option<(String, CancellationToken)>>,
    ) -> Result<Caller, Status> {
        let secret = request.headers().get("authorization").and_then(|header| Secret::from_header(header.as_bytes()));
        let issued = secret.and_then(|secret| self.home.recognise(&secret));
        let issued = issued
            .ok_or_else(|| Status::unauthenticated("the ticket is not one of this lab's, or has been revoked"))?;
        ticket.send_if_modified(|known| {
            let is_first = known.is_none();
            known.get_or_insert_with(|| {
                (issued.hash().into(), self.in_use.entry(issued.hash().into()).or_default().clone())
            });
            is_first
        });
        // Otherwise revoking the second would not cut the connection.
        if ticket.borrow().as_ref().is_some_and(|(hash, _)| hash != issued.hash()) {
            return Err(Status::permission_denied("a connection may use one ticket only"));
        }
        if !roles_for(request.uri().path()).contains(&issued.role) {
            return Err(Status::permission_denied(format!("a {} ticket does not allow this", issued.role)));
        }
        Ok(Caller::Holder(issued))
    }

    async fn cut_revoked(&self) {
        loop {
            tokio::time::sleep(REVOCATION_CHECK).await;
            self.in_use.iter().filter(|used| self.home.is_revoked(used.key())).for_each(|used| used.cancel());
            self.in_use.retain(|_, cut| !cut.is_cancelled());
        }
    }
}

fn spawn(shared: &Shared, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(shared.stopping.clone().run_until_cancelled_owned(task));
}

pub fn serve_tcp(shared: Arc<Shared>, listener: TcpListener, home: LabHome) -> anyhow::Result<()> {
    let acceptor = home.identity()?.acceptor()?;
    let gate = Arc::new(Gate { home, in_use: DashMap::new() });
    let watcher = gate.clone();
    spawn(&shared, async move { watcher.cut_revoked().await });
    spawn(&shared.clone(), async move {
        loop {
            let (seen_at, handshake) = accept(&listener, &acceptor).await;
            let (served, gate) = (shared.clone(), gate.clone());
            spawn(&shared, async move {
                if let Some(stream) = handshake.await {
                    connection(served, stream, Some((gate, seen_at))).await;
                }
            });
        }
    });
    Ok(())
}

pub fn serve_socket(shared: Arc<Shared>, listener: UnixListener) {
    spawn(&shared.clone(), async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => spawn(&shared, connection(shared.clone(), stream, None)),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    });
}

pub fn serve_in_process(shared: Arc<Shared>) -> Address {
    let (address, mut streams) = mpsc::channel(8);
    spawn(&shared.clone(), async move {
        while let Some(stream) = streams.recv().await {
            spawn(&shared, connection(shared.clone(), stream, None));
        }
    });
    Address::InProcess(address)
}

/// A gate comes with the address of the caller. Without one, the caller is the owner.
async fn connection(shared: Arc<Shared>, io: impl Io, gate: Option<(Arc<Gate>, IpAddr)>) {
    let (gate, seen_at) = gate.unzip();
    let health = HealthServer::new(HealthService::from_health_reporter(shared.health.clone()));
    let lab = LabServer::new(Service(shared)).max_decoding_message_size(MESSAGE_BYTES);
    let ((ticket, mut shown), is_gated) = (watch::channel(None), gate.is_some());
    let service = move |mut request: http::Request<hyper::body::Incoming>| {
        let (caller, lab) =
            (gate.as_ref().map_or(Ok(Caller::Owner), |gate| gate.admit(&request, &ticket)), lab.clone());
        let health = request.uri().path().starts_with(HEALTH).then(|| health.clone());
        async move {
            match (caller, health) {
                (Ok(_), Some(health)) => health.oneshot(request).await,
                (Ok(caller), None) => {
                    request.extensions_mut().insert(caller);
                    if let Some(address) = seen_at {
                        request.extensions_mut().insert(address);
                    }
                    lab.oneshot(request).await
                }
                (Err(status), _) => Ok::<_, Infallible>(status.into_http()),
            }
        }
    };
    let cut = async {
        let first =
            tokio::time::timeout(INTRODUCTION, async { shown.wait_for(Option::is_some).await.ok()?.clone() }).await;
        if let Ok(Some((_, revoked))) = first {
            revoked.cancelled().await;
        }
    };
    tokio::select! {
        () = answer_calls(io, service) => {}
        () = cut, if is_gated => {}
    }
}
